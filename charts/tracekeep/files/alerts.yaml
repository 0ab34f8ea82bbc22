# A plain Prometheus rule file. With monitoring.alerts, the chart makes it a PrometheusRule.
groups:
  - name: tracekeep-budgets
    rules:
      - alert: TracekeepBudgetNearlySpent
        expr: max by (budget_cluster, budget_namespace, policy, budget) (tracekeep_store_budget_spent / tracekeep_store_budget_limit) >= 0.8
        labels: {severity: warning}
        annotations:
          summary: The budget {{ $labels.budget }} of {{ $labels.budget_namespace }}/{{ $labels.policy }} is at {{ $value | humanizePercentage }}.
      - alert: TracekeepBudgetExceeded
        expr: max by (budget_cluster, budget_namespace, policy, budget) (tracekeep_store_budget_exceeded) > 0
        labels: {severity: warning}
        annotations:
          summary: Calls do not fit the budget {{ $labels.budget }} of {{ $labels.budget_namespace }}/{{ $labels.policy }}.
      - alert: TracekeepBudgetUnavailable
        expr: sum by (namespace, budget) (rate(tracekeep_sidecar_budget_decisions_total{result=~"budget_unavailable|allowed_unchecked"}[5m])) > 0
        labels: {severity: critical}
        annotations:
          summary: Sidecars in {{ $labels.namespace }} cannot check the budget {{ $labels.budget }}, because the store is away.
