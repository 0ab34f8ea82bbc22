-- The steps that a route denied, or would have denied.
WITH {bounds}
SELECT
    cluster,
    namespace,
    workload,
    subject AS route,
    reason AS action,
    sum(o.count) AS steps,
    toDateTime(max(at), 'UTC') AS last
FROM observations AS o
WHERE kind = 'route_action' AND at >= period_start AND at < exact_end
GROUP BY cluster, namespace, workload, subject, reason
ORDER BY cluster, namespace, workload, subject, reason
