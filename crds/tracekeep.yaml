# Generated from crates/policy by `make crds`.
apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata:
  name: tracepolicies.tracekeep.dev
  annotations:
    helm.sh/resource-policy: keep
spec:
  group: tracekeep.dev
  scope: Namespaced
  names:
    kind: TracePolicy
    plural: tracepolicies
    singular: tracepolicy
    categories:
    - tracekeep
    shortNames:
    - tp
  versions:
  - name: v1alpha1
    served: true
    storage: true
    schema:
      openAPIV3Schema:
        type: object
        description: >-
          How the calls of the selected agent pods are traced, sampled, redacted and
          retained.
        x-kubernetes-preserve-unknown-fields: true
        properties:
          spec:
            type: object
            properties:
              selector:
                type: object
                properties:
                  matchLabels:
                    type: object
                    description: Labels that a pod must all have.
                    additionalProperties:
                      type: string
                  matchExpressions:
                    type: array
                    items:
                      type: object
                      properties:
                        key:
                          description: The label's key.
                          type: string
                        operator:
                          description: How the label relates to the values.
                          type: string
                          enum:
                          - In
                          - NotIn
                          - Exists
                          - DoesNotExist
                        values:
                          description: The values, for In and NotIn only.
                          type: array
                          items:
                            type: string
                          maxItems: 256
                      required:
                      - key
                      - operator
                      x-kubernetes-validations:
                      - rule: >-
                          (self.operator in ['In', 'NotIn']) == (has(self.values) && size(self.values) >
                          0)
                        message: In and NotIn need values, and the other operators take none
                      x-kubernetes-preserve-unknown-fields: true
                    description: Requirements that a pod must all meet.
                    maxItems: 64
                description: "The pods that this policy governs. Omitted: every opted-in pod of the namespace."
                x-kubernetes-preserve-unknown-fields: true
              routes:
                type: array
                items:
                  type: object
                  properties:
                    name:
                      description: Recorded on matching spans as tracekeep.route. Unique within the policy.
                      type: string
                      minLength: 1
                      maxLength: 63
                    match:
                      description: >-
                        The calls that belong to this route. Every list that is given must have a
                        matching entry.
                      type: object
                      properties:
                        hosts:
                          description: "Host globs, with an optional port: api.stripe.com, *.internal, localhost:8080. The sidecar opens TLS to these hosts; * is every host."
                          type: array
                          items:
                            type: string
                          maxItems: 256
                        methods:
                          description: HTTP methods.
                          type: array
                          items:
                            type: string
                            enum:
                            - GET
                            - HEAD
                            - POST
                            - PUT
                            - PATCH
                            - DELETE
                            - OPTIONS
                            - QUERY
                          maxItems: 16
                        paths:
                          description: "Path globs, where * stays within a segment and ** crosses them: /v1/**."
                          type: array
                          items:
                            type: string
                          maxItems: 256
                        headers:
                          description: "Request headers, each with a glob for its value: {x-action: \"refund*\"}. All must match."
                          type: object
                          additionalProperties:
                            type: string
                        models:
                          description: "Globs for the requested model: text-embedding-*."
                          type: array
                          items:
                            type: string
                          maxItems: 256
                        tools:
                          description: "Globs for the name of a tool that the agent runs: issue_refund."
                          type: array
                          items:
                            type: string
                          maxItems: 256
                      x-kubernetes-validations:
                      - rule: >-
                          has(self.hosts) || has(self.methods) || has(self.paths) || has(self.headers) ||
                          has(self.models) || has(self.tools)
                        message: give hosts, methods, paths, headers, models or tools
                      x-kubernetes-preserve-unknown-fields: true
                    risk:
                      description: "High keeps the text of every turn that touches this route. Default: Normal."
                      type: string
                      enum:
                      - Normal
                      - High
                    content:
                      description: "Never records only facts for this route, even in a kept turn. Default: Sampled."
                      type: string
                      enum:
                      - Sampled
                      - Never
                    sampling:
                      description: Replaces the policy's sampling for this route.
                      type: object
                      properties:
                        percent:
                          description: The share of ordinary turns that a call on this route keeps, from 0 to 100.
                          type: number
                          format: double
                      x-kubernetes-preserve-unknown-fields: true
                    retention:
                      description: >-
                        Replaces the policy's retention for this route. A longer text lifetime extends
                        to the whole turn.
                      type: object
                      properties:
                        raw:
                          description: "The lifetime of the original text, sealed. It is read only with a second person's approval. Default: not kept."
                          type: string
                          maxLength: 32
                        redacted:
                          description: "The lifetime of redacted text. Default: 30d."
                          type: string
                          maxLength: 32
                        facts:
                          description: "The lifetime of facts: tokens, cost, timing and outcome. Default: 400d."
                          type: string
                          maxLength: 32
                        candidates:
                          description: "The lifetime of the ids and scores of search hits that reached no later prompt. Default: that of facts."
                          type: string
                          maxLength: 32
                        sampled:
                          description: Other lifetimes for the text of turns that were kept by percent.
                          type: object
                          properties:
                            raw:
                              description: For the original text.
                              type: string
                              maxLength: 32
                            redacted:
                              description: For the redacted text.
                              type: string
                              maxLength: 32
                          x-kubernetes-preserve-unknown-fields: true
                        anomalies:
                          description: Other lifetimes for the text of turns that were kept as anomalies.
                          type: object
                          properties:
                            raw:
                              description: For the original text.
                              type: string
                              maxLength: 32
                            redacted:
                              description: For the redacted text.
                              type: string
                              maxLength: 32
                          x-kubernetes-preserve-unknown-fields: true
                        highRisk:
                          description: Other lifetimes for the text of turns that touched a high-risk route.
                          type: object
                          properties:
                            raw:
                              description: For the original text.
                              type: string
                              maxLength: 32
                            redacted:
                              description: For the redacted text.
                              type: string
                              maxLength: 32
                          x-kubernetes-preserve-unknown-fields: true
                      x-kubernetes-preserve-unknown-fields: true
                  required:
                  - name
                  - match
                  x-kubernetes-preserve-unknown-fields: true
                description: >-
                  Named kinds of call and how each is treated. The first route that matches a
                  call wins.
                maxItems: 256
                x-kubernetes-validations:
                - rule: self.all(a, self.exists_one(b, a.name == b.name))
                  message: two routes have one name
              highRisk:
                type: array
                items:
                  type: string
                  enum:
                  - Payments
                  - Permissions
                  - Writes
                  - Messages
                description: >-
                  Ready-made sets of high-risk calls. They apply beside the routes, whichever of
                  those matches.
                maxItems: 4
              sampling:
                type: object
                properties:
                  percent:
                    type: number
                    format: double
                    description: "The share of ordinary turns that keep their text, from 0 to 100. Default: 5."
                  slowerThan:
                    type: string
                    maxLength: 32
                    description: "Keeps every turn in which one call takes longer than this. Default: 2m."
                  costlierThanUsd:
                    type: number
                    format: double
                    description: "Keeps every turn that costs more US dollars than this. Default: 1."
                  repeatedToolCalls:
                    type: integer
                    format: uint32
                    minimum: 2
                    description: "Keeps every turn that asks this often for one tool with the same arguments. Default: 3."
                    maximum: 64
                  scoreBelow:
                    type: number
                    format: double
                    description: "Keeps every turn that is given a score below this within the hold. Default: 0.5."
                  scoreNames:
                    type: array
                    items:
                      type: string
                    description: "Globs for the names of the scores to which scoreBelow applies. Default: all."
                    maxItems: 64
                  handOverTools:
                    type: array
                    items:
                      type: string
                    description: "Globs for the tools that hand a conversation to a person. Default: names such as transfer_to_human and escalate."
                    maxItems: 64
                  ignore:
                    type: array
                    items:
                      type: string
                      enum:
                      - slow
                      - costly
                      - aborted
                      - loop
                      - unparseable
                      - refused
                      - truncated
                      - hand_over
                      - low_score
                      - thumbs_down
                      - denied
                      - tool_failure
                      - timeout
                      - error
                    description: "Anomalies that do not keep a turn. Default: none."
                    maxItems: 16
                  hold:
                    type: string
                    maxLength: 32
                    description: "How long the text of an idle turn stays in the sidecar's memory, in case a later call, another pod or feedback makes the turn worth keeping. Default: 15m."
                description: Which turns keep their text. Every call is counted whatever this says.
                x-kubernetes-preserve-unknown-fields: true
              redaction:
                type: object
                properties:
                  schemas:
                    type: array
                    items:
                      type: string
                    description: "Names of RedactionSchemas. Built in: pci, gdpr, hipaa and pipl. While one is missing, no text is kept."
                    maxItems: 32
                  scanEveryCall:
                    type: boolean
                    description: "Whether the text of turns that are not kept is scanned too, so that every span counts the personal data in it. It costs CPU. Default: false."
                description: What is masked beyond the built-in detectors, which are always on.
                x-kubernetes-preserve-unknown-fields: true
              retention:
                type: object
                properties:
                  raw:
                    type: string
                    maxLength: 32
                    description: "The lifetime of the original text, sealed. It is read only with a second person's approval. Default: not kept."
                    x-kubernetes-validations:
                    - rule: self.matches('^[0-9.].*[a-zA-Z]$')
                      message: write a number and a unit, such as 30d
                  redacted:
                    type: string
                    maxLength: 32
                    description: "The lifetime of redacted text. Default: 30d."
                    x-kubernetes-validations:
                    - rule: self.matches('^[0-9.].*[a-zA-Z]$')
                      message: write a number and a unit, such as 30d
                  facts:
                    type: string
                    maxLength: 32
                    description: "The lifetime of facts: tokens, cost, timing and outcome. Default: 400d."
                    x-kubernetes-validations:
                    - rule: self.matches('^[0-9.].*[a-zA-Z]$')
                      message: write a number and a unit, such as 30d
                  candidates:
                    type: string
                    maxLength: 32
                    description: "The lifetime of the ids and scores of search hits that reached no later prompt. Default: that of facts."
                  sampled:
                    type: object
                    properties:
                      raw:
                        type: string
                        maxLength: 32
                        description: For the original text.
                      redacted:
                        type: string
                        maxLength: 32
                        description: For the redacted text.
                    description: Other lifetimes for the text of turns that were kept by percent.
                    x-kubernetes-preserve-unknown-fields: true
                  anomalies:
                    type: object
                    properties:
                      raw:
                        type: string
                        maxLength: 32
                        description: For the original text.
                      redacted:
                        type: string
                        maxLength: 32
                        description: For the redacted text.
                    description: Other lifetimes for the text of turns that were kept as anomalies.
                    x-kubernetes-preserve-unknown-fields: true
                  highRisk:
                    type: object
                    properties:
                      raw:
                        type: string
                        maxLength: 32
                        description: For the original text.
                      redacted:
                        type: string
                        maxLength: 32
                        description: For the redacted text.
                    description: Other lifetimes for the text of turns that touched a high-risk route.
                    x-kubernetes-preserve-unknown-fields: true
                description: How long the store keeps each tier.
                x-kubernetes-preserve-unknown-fields: true
              budgets:
                type: array
                items:
                  type: object
                  properties:
                    name:
                      description: >-
                        Named in refusals and in the status. Unique within the policy. A new name
                        starts from nothing.
                      type: string
                      minLength: 1
                      maxLength: 63
                    limit:
                      description: >-
                        How much may be used in one window, by all the selected pods together. Give one
                        of its fields.
                      type: object
                      properties:
                        usd:
                          description: US dollars.
                          type: number
                          format: double
                        tokens:
                          description: Input and output tokens together, such as 500000 or 2M.
                          x-kubernetes-int-or-string: true
                        calls:
                          description: Calls that reach their server.
                          x-kubernetes-int-or-string: true
                        content:
                          description: >-
                            Bytes of redacted text sent to the store, such as 10Gi. Beyond it, only sampled
                            turns are shed.
                          x-kubernetes-int-or-string: true
                      x-kubernetes-validations:
                      - rule: "[has(self.usd), has(self.tokens), has(self.calls), has(self.content)].exists_one(given, given)"
                        message: give one of usd, tokens, calls and content
                      x-kubernetes-preserve-unknown-fields: true
                    window:
                      description: "When the count starts again: by the calendar, or with each turn or conversation."
                      type: string
                      enum:
                      - Minute
                      - Hour
                      - Day
                      - Month
                      - Turn
                      - Conversation
                    timeZone:
                      description: "Whose midnight starts a Day or a Month, such as Asia/Shanghai or +08:00. Default: UTC."
                      type: string
                    routes:
                      description: "Names of this policy's routes. Only their calls count. Default: every model call."
                      type: array
                      items:
                        type: string
                      maxItems: 256
                    per:
                      description: Gives each of these the whole limit. Calls that name no user share one.
                      type: array
                      items:
                        type: string
                        enum:
                        - Namespace
                        - Workload
                        - Model
                        - User
                      maxItems: 4
                    action:
                      description: "Block refuses a call that does not fit. Warn only marks and counts it, as a dry run. Default: Block."
                      type: string
                      enum:
                      - Block
                      - Warn
                    whenUnavailable:
                      description: "What a blocking budget does once the store has been away for longer than its leases last. Default: Refuse."
                      type: string
                      enum:
                      - Refuse
                      - Allow
                    acrossClusters:
                      description: "In a ClusterTracePolicy: one count for all the clusters of a store whose policy and budget have these names."
                      type: boolean
                  required:
                  - name
                  - limit
                  - window
                  x-kubernetes-validations:
                  - rule: "!has(self.timeZone) || !(self.window in ['Turn', 'Conversation'])"
                    message: a turn or a conversation has no time zone
                  - rule: "!has(self.acrossClusters) || !self.acrossClusters"
                    message: only a ClusterTracePolicy can share a budget between clusters
                  x-kubernetes-preserve-unknown-fields: true
                description: >-
                  Limits on dollars, tokens, calls or stored text. A call must fit every budget
                  that covers it.
                maxItems: 32
                x-kubernetes-validations:
                - rule: self.all(a, self.exists_one(b, a.name == b.name))
                  message: two budgets have one name
              rateLimits:
                type: array
                items:
                  type: object
                  properties:
                    name:
                      description: Named in refusals. Unique within the policy.
                      type: string
                      minLength: 1
                      maxLength: 63
                    calls:
                      description: How many calls each pod may make in one period. They may all come at once.
                      type: integer
                      format: uint32
                      minimum: 1
                    every:
                      description: The period, such as 1s or 1m.
                      type: string
                      maxLength: 32
                    routes:
                      description: "Names of this policy's routes. Only their calls count. Default: every model call."
                      type: array
                      items:
                        type: string
                      maxItems: 256
                    per:
                      description: Gives each User or Model the whole rate.
                      type: array
                      items:
                        type: string
                        enum:
                        - Namespace
                        - Workload
                        - Model
                        - User
                      maxItems: 2
                      x-kubernetes-validations:
                      - rule: self.all(per, per in ['User', 'Model'])
                        message: a rate is split only per User or Model
                  required:
                  - name
                  - calls
                  - every
                  x-kubernetes-preserve-unknown-fields: true
                description: Limits on how fast each pod may call. A call beyond one gets status 429.
                maxItems: 32
              context:
                type: object
                properties:
                  user:
                    type: object
                    properties:
                      baggage:
                        type: string
                        description: A key of the W3C baggage.
                        minLength: 1
                        maxLength: 128
                      header:
                        type: string
                        description: A request header.
                        minLength: 1
                        maxLength: 128
                      body:
                        type: string
                        description: "A field of the request's JSON, outside its messages, with dots between keys: metadata.ticket."
                        minLength: 1
                        maxLength: 128
                    description: The end user. Only a pseudonym is recorded.
                    x-kubernetes-preserve-unknown-fields: true
                  conversation:
                    type: object
                    properties:
                      baggage:
                        type: string
                        description: A key of the W3C baggage.
                        minLength: 1
                        maxLength: 128
                      header:
                        type: string
                        description: A request header.
                        minLength: 1
                        maxLength: 128
                      body:
                        type: string
                        description: "A field of the request's JSON, outside its messages, with dots between keys: metadata.ticket."
                        minLength: 1
                        maxLength: 128
                    description: The conversation's id.
                    x-kubernetes-preserve-unknown-fields: true
                  channel:
                    type: object
                    properties:
                      baggage:
                        type: string
                        description: A key of the W3C baggage.
                        minLength: 1
                        maxLength: 128
                      header:
                        type: string
                        description: A request header.
                        minLength: 1
                        maxLength: 128
                      body:
                        type: string
                        description: "A field of the request's JSON, outside its messages, with dots between keys: metadata.ticket."
                        minLength: 1
                        maxLength: 128
                    description: Where the user came from, such as web or phone.
                    x-kubernetes-preserve-unknown-fields: true
                  purpose:
                    type: object
                    properties:
                      baggage:
                        type: string
                        description: A key of the W3C baggage.
                        minLength: 1
                        maxLength: 128
                      header:
                        type: string
                        description: A request header.
                        minLength: 1
                        maxLength: 128
                      body:
                        type: string
                        description: "A field of the request's JSON, outside its messages, with dots between keys: metadata.ticket."
                        minLength: 1
                        maxLength: 128
                    description: What the call is for, such as answer or summarise.
                    x-kubernetes-preserve-unknown-fields: true
                  businessId:
                    type: object
                    properties:
                      baggage:
                        type: string
                        description: A key of the W3C baggage.
                        minLength: 1
                        maxLength: 128
                      header:
                        type: string
                        description: A request header.
                        minLength: 1
                        maxLength: 128
                      body:
                        type: string
                        description: "A field of the request's JSON, outside its messages, with dots between keys: metadata.ticket."
                        minLength: 1
                        maxLength: 128
                    description: An order or ticket that ties several conversations together.
                    x-kubernetes-preserve-unknown-fields: true
                  promptVersion:
                    type: object
                    properties:
                      baggage:
                        type: string
                        description: A key of the W3C baggage.
                        minLength: 1
                        maxLength: 128
                      header:
                        type: string
                        description: A request header.
                        minLength: 1
                        maxLength: 128
                      body:
                        type: string
                        description: "A field of the request's JSON, outside its messages, with dots between keys: metadata.ticket."
                        minLength: 1
                        maxLength: 128
                    description: The system prompt's version. Without one, its hash is recorded.
                    x-kubernetes-preserve-unknown-fields: true
                description: >-
                  Where requests say who the user is and what the call is for, if not under the
                  usual names.
                x-kubernetes-preserve-unknown-fields: true
              factAttributes:
                type: array
                items:
                  type: string
                description: >-
                  Globs for the keys of string attributes on the agent's own spans that are
                  facts, and not text. Under a ClusterTracePolicy, only its own list counts.
                maxItems: 256
              requestStreamUsage:
                type: boolean
                description: "Whether an OpenAI or Azure chat stream that does not ask for its token usage is made to. The extra chunk never reaches the agent. If false, such a stream's cost is an estimate. Default: true."
            description: >-
              How the calls of the selected agent pods are traced, sampled, redacted and
              retained.
            x-kubernetes-preserve-unknown-fields: true
          status:
            type: object
            properties:
              observedGeneration:
                type: integer
                format: int64
                description: The generation that this status describes.
              selectedPods:
                type: integer
                format: uint32
                minimum: 0
                description: How many running pods with a sidecar the policy selects.
              enforcingPods:
                type: integer
                format: uint32
                minimum: 0
                description: How many of them have confirmed that they enforce this generation.
              budgetUsed:
                type: string
                description: How full its fullest budget is, such as 82%.
              budgets:
                type: array
                items:
                  description: Spend against limit. Of a budget that is split, the part that has spent most.
                  type: object
                  properties:
                    name:
                      description: The budget's name.
                      type: string
                    spent:
                      description: What has been spent in this window.
                      type: string
                    limit:
                      description: The limit and its window.
                      type: string
                    percent:
                      description: The one as a share of the other.
                      type: integer
                      format: uint32
                      minimum: 0
                    exceeded:
                      description: Whether some call did not fit.
                      type: boolean
                    part:
                      description: The user, model or workload that this describes.
                      type: string
                    resetsAt:
                      description: When the window ends.
                      type: string
                description: Each budget's current window.
              coverage:
                type: object
                properties:
                  workloads:
                    type: integer
                    format: uint32
                    minimum: 0
                    description: >-
                      How many running workloads the policy selects, with a sidecar or meant to have
                      one.
                  workloadsWithGaps:
                    type: integer
                    format: uint32
                    minimum: 0
                    description: How many of them are not wholly governed.
                  gaps:
                    type: array
                    items:
                      description: Some pods of a workload that are not wholly governed.
                      type: object
                      properties:
                        workload:
                          description: As NAMESPACE/NAME.
                          type: string
                        state:
                          description: Such as missing_sidecar, stale, bypassed or failing_tls.
                          type: string
                        message:
                          description: The cause and the fix.
                          type: string
                    description: The gravest gaps.
                  unroutedHosts:
                    type: array
                    items:
                      type: string
                    description: Hosts that the pods have reached over TLS and that no route names.
                  matchedRoutes:
                    type: array
                    items:
                      type: string
                    description: The routes that some call has matched.
                  unmatchedRoutes:
                    type: array
                    items:
                      type: string
                    description: The routes that no call has ever matched.
                  turnsWithoutUserPercent:
                    type: integer
                    format: uint32
                    minimum: 0
                    description: >-
                      The share of the pods' turns that named no user, rounded up to ten. No erasure
                      of a user reaches those.
                  dropped:
                    type: array
                    items:
                      type: string
                    description: What the pods' sidecars have had to drop, and why.
                description: How the selected workloads stand.
              lastGood:
                type: string
                description: "While the policy is not accepted: as JSON, the version and the schemas that stay in force."
              conditions:
                type: array
                items:
                  description: A standard Kubernetes condition.
                  type: object
                  properties:
                    type:
                      description: Accepted, Enforced, Covered or Honoured.
                      type: string
                    status:
                      description: True or False.
                      type: string
                    reason:
                      description: The cause, as one word.
                      type: string
                    message:
                      description: The cause, for people.
                      type: string
                    observedGeneration:
                      description: The generation that this condition describes.
                      type: integer
                      format: int64
                    lastTransitionTime:
                      description: When the status last changed.
                      type: string
                      format: date-time
                  required:
                  - type
                  - status
                  - reason
                  - message
                  - observedGeneration
                  - lastTransitionTime
                description: "Accepted: it is valid. Enforced: every selected sidecar has it. Covered: no selected workload has a gap. Honoured: no floor overrides it."
                x-kubernetes-list-map-keys:
                - type
                x-kubernetes-list-type: map
            description: How far the policy is in force.
    subresources:
      status: {}
    additionalPrinterColumns:
    - name: Accepted
      type: string
      jsonPath: .status.conditions[?(@.type=="Accepted")].status
    - name: Enforcing
      type: integer
      jsonPath: .status.enforcingPods
    - name: Pods
      type: integer
      jsonPath: .status.selectedPods
    - name: Gaps
      type: integer
      jsonPath: .status.coverage.workloadsWithGaps
    - name: Budget
      type: string
      jsonPath: .status.budgetUsed
    - name: Age
      type: date
      jsonPath: .metadata.creationTimestamp
---
apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata:
  name: clustertracepolicies.tracekeep.dev
  annotations:
    helm.sh/resource-policy: keep
spec:
  group: tracekeep.dev
  scope: Cluster
  names:
    kind: ClusterTracePolicy
    plural: clustertracepolicies
    singular: clustertracepolicy
    categories:
    - tracekeep
    shortNames:
    - ctp
  versions:
  - name: v1alpha1
    served: true
    storage: true
    schema:
      openAPIV3Schema:
        type: object
        description: A floor for the agent pods of many namespaces. No TracePolicy can loosen it.
        x-kubernetes-preserve-unknown-fields: true
        properties:
          spec:
            type: object
            properties:
              namespaceSelector:
                type: object
                properties:
                  matchLabels:
                    type: object
                    description: Labels that a pod must all have.
                    additionalProperties:
                      type: string
                  matchExpressions:
                    type: array
                    items:
                      type: object
                      properties:
                        key:
                          description: The label's key.
                          type: string
                        operator:
                          description: How the label relates to the values.
                          type: string
                          enum:
                          - In
                          - NotIn
                          - Exists
                          - DoesNotExist
                        values:
                          description: The values, for In and NotIn only.
                          type: array
                          items:
                            type: string
                          maxItems: 256
                      required:
                      - key
                      - operator
                      x-kubernetes-validations:
                      - rule: >-
                          (self.operator in ['In', 'NotIn']) == (has(self.values) && size(self.values) >
                          0)
                        message: In and NotIn need values, and the other operators take none
                      x-kubernetes-preserve-unknown-fields: true
                    description: Requirements that a pod must all meet.
                    maxItems: 64
                description: "The namespaces that this policy governs. Omitted: all."
                x-kubernetes-preserve-unknown-fields: true
              requireInjection:
                type: boolean
                description: >-
                  Gives every new pod of those namespaces a sidecar, whatever its labels, and
                  refuses one that could evade it.
              plainRelay:
                type: object
                properties:
                  reason:
                    type: string
                    description: Why, for the audit log and the report.
                    minLength: 1
                    maxLength: 500
                required:
                - reason
                description: "The emergency switch: the selected pods' sidecars only relay. They trace nothing and enforce no budget."
                x-kubernetes-preserve-unknown-fields: true
              minimum:
                type: object
                properties:
                  samplingPercent:
                    type: number
                    format: double
                    description: For the share of ordinary turns that keep their text.
                  retention:
                    type: object
                    properties:
                      raw:
                        type: string
                        maxLength: 32
                        description: >-
                          For the original text. A maximum permits the raw tier, and a minimum requires
                          it.
                      redacted:
                        type: string
                        maxLength: 32
                        description: For redacted text.
                      facts:
                        type: string
                        maxLength: 32
                        description: For facts.
                    description: For each tier's lifetime.
                    x-kubernetes-preserve-unknown-fields: true
                description: The least that any policy can set.
                x-kubernetes-preserve-unknown-fields: true
              maximum:
                type: object
                properties:
                  samplingPercent:
                    type: number
                    format: double
                    description: For the share of ordinary turns that keep their text.
                  retention:
                    type: object
                    properties:
                      raw:
                        type: string
                        maxLength: 32
                        description: >-
                          For the original text. A maximum permits the raw tier, and a minimum requires
                          it.
                      redacted:
                        type: string
                        maxLength: 32
                        description: For redacted text.
                      facts:
                        type: string
                        maxLength: 32
                        description: For facts.
                    description: For each tier's lifetime.
                    x-kubernetes-preserve-unknown-fields: true
                description: >-
                  The most that any policy can set. Where floors disagree, a maximum beats a
                  minimum.
                x-kubernetes-preserve-unknown-fields: true
              selector:
                type: object
                properties:
                  matchLabels:
                    type: object
                    description: Labels that a pod must all have.
                    additionalProperties:
                      type: string
                  matchExpressions:
                    type: array
                    items:
                      type: object
                      properties:
                        key:
                          description: The label's key.
                          type: string
                        operator:
                          description: How the label relates to the values.
                          type: string
                          enum:
                          - In
                          - NotIn
                          - Exists
                          - DoesNotExist
                        values:
                          description: The values, for In and NotIn only.
                          type: array
                          items:
                            type: string
                          maxItems: 256
                      required:
                      - key
                      - operator
                      x-kubernetes-validations:
                      - rule: >-
                          (self.operator in ['In', 'NotIn']) == (has(self.values) && size(self.values) >
                          0)
                        message: In and NotIn need values, and the other operators take none
                      x-kubernetes-preserve-unknown-fields: true
                    description: Requirements that a pod must all meet.
                    maxItems: 64
                description: "The pods that this policy governs. Omitted: every opted-in pod of the namespace."
                x-kubernetes-preserve-unknown-fields: true
              routes:
                type: array
                items:
                  type: object
                  properties:
                    name:
                      description: Recorded on matching spans as tracekeep.route. Unique within the policy.
                      type: string
                      minLength: 1
                      maxLength: 63
                    match:
                      description: >-
                        The calls that belong to this route. Every list that is given must have a
                        matching entry.
                      type: object
                      properties:
                        hosts:
                          description: "Host globs, with an optional port: api.stripe.com, *.internal, localhost:8080. The sidecar opens TLS to these hosts; * is every host."
                          type: array
                          items:
                            type: string
                          maxItems: 256
                        methods:
                          description: HTTP methods.
                          type: array
                          items:
                            type: string
                            enum:
                            - GET
                            - HEAD
                            - POST
                            - PUT
                            - PATCH
                            - DELETE
                            - OPTIONS
                            - QUERY
                          maxItems: 16
                        paths:
                          description: "Path globs, where * stays within a segment and ** crosses them: /v1/**."
                          type: array
                          items:
                            type: string
                          maxItems: 256
                        headers:
                          description: "Request headers, each with a glob for its value: {x-action: \"refund*\"}. All must match."
                          type: object
                          additionalProperties:
                            type: string
                        models:
                          description: "Globs for the requested model: text-embedding-*."
                          type: array
                          items:
                            type: string
                          maxItems: 256
                        tools:
                          description: "Globs for the name of a tool that the agent runs: issue_refund."
                          type: array
                          items:
                            type: string
                          maxItems: 256
                      x-kubernetes-validations:
                      - rule: >-
                          has(self.hosts) || has(self.methods) || has(self.paths) || has(self.headers) ||
                          has(self.models) || has(self.tools)
                        message: give hosts, methods, paths, headers, models or tools
                      x-kubernetes-preserve-unknown-fields: true
                    risk:
                      description: "High keeps the text of every turn that touches this route. Default: Normal."
                      type: string
                      enum:
                      - Normal
                      - High
                    content:
                      description: "Never records only facts for this route, even in a kept turn. Default: Sampled."
                      type: string
                      enum:
                      - Sampled
                      - Never
                    sampling:
                      description: Replaces the policy's sampling for this route.
                      type: object
                      properties:
                        percent:
                          description: The share of ordinary turns that a call on this route keeps, from 0 to 100.
                          type: number
                          format: double
                      x-kubernetes-preserve-unknown-fields: true
                    retention:
                      description: >-
                        Replaces the policy's retention for this route. A longer text lifetime extends
                        to the whole turn.
                      type: object
                      properties:
                        raw:
                          description: "The lifetime of the original text, sealed. It is read only with a second person's approval. Default: not kept."
                          type: string
                          maxLength: 32
                        redacted:
                          description: "The lifetime of redacted text. Default: 30d."
                          type: string
                          maxLength: 32
                        facts:
                          description: "The lifetime of facts: tokens, cost, timing and outcome. Default: 400d."
                          type: string
                          maxLength: 32
                        candidates:
                          description: "The lifetime of the ids and scores of search hits that reached no later prompt. Default: that of facts."
                          type: string
                          maxLength: 32
                        sampled:
                          description: Other lifetimes for the text of turns that were kept by percent.
                          type: object
                          properties:
                            raw:
                              description: For the original text.
                              type: string
                              maxLength: 32
                            redacted:
                              description: For the redacted text.
                              type: string
                              maxLength: 32
                          x-kubernetes-preserve-unknown-fields: true
                        anomalies:
                          description: Other lifetimes for the text of turns that were kept as anomalies.
                          type: object
                          properties:
                            raw:
                              description: For the original text.
                              type: string
                              maxLength: 32
                            redacted:
                              description: For the redacted text.
                              type: string
                              maxLength: 32
                          x-kubernetes-preserve-unknown-fields: true
                        highRisk:
                          description: Other lifetimes for the text of turns that touched a high-risk route.
                          type: object
                          properties:
                            raw:
                              description: For the original text.
                              type: string
                              maxLength: 32
                            redacted:
                              description: For the redacted text.
                              type: string
                              maxLength: 32
                          x-kubernetes-preserve-unknown-fields: true
                      x-kubernetes-preserve-unknown-fields: true
                  required:
                  - name
                  - match
                  x-kubernetes-preserve-unknown-fields: true
                description: >-
                  Named kinds of call and how each is treated. The first route that matches a
                  call wins.
                maxItems: 256
                x-kubernetes-validations:
                - rule: self.all(a, self.exists_one(b, a.name == b.name))
                  message: two routes have one name
              highRisk:
                type: array
                items:
                  type: string
                  enum:
                  - Payments
                  - Permissions
                  - Writes
                  - Messages
                description: >-
                  Ready-made sets of high-risk calls. They apply beside the routes, whichever of
                  those matches.
                maxItems: 4
              sampling:
                type: object
                properties:
                  percent:
                    type: number
                    format: double
                    description: "The share of ordinary turns that keep their text, from 0 to 100. Default: 5."
                  slowerThan:
                    type: string
                    maxLength: 32
                    description: "Keeps every turn in which one call takes longer than this. Default: 2m."
                  costlierThanUsd:
                    type: number
                    format: double
                    description: "Keeps every turn that costs more US dollars than this. Default: 1."
                  repeatedToolCalls:
                    type: integer
                    format: uint32
                    minimum: 2
                    description: "Keeps every turn that asks this often for one tool with the same arguments. Default: 3."
                    maximum: 64
                  scoreBelow:
                    type: number
                    format: double
                    description: "Keeps every turn that is given a score below this within the hold. Default: 0.5."
                  scoreNames:
                    type: array
                    items:
                      type: string
                    description: "Globs for the names of the scores to which scoreBelow applies. Default: all."
                    maxItems: 64
                  handOverTools:
                    type: array
                    items:
                      type: string
                    description: "Globs for the tools that hand a conversation to a person. Default: names such as transfer_to_human and escalate."
                    maxItems: 64
                  ignore:
                    type: array
                    items:
                      type: string
                      enum:
                      - slow
                      - costly
                      - aborted
                      - loop
                      - unparseable
                      - refused
                      - truncated
                      - hand_over
                      - low_score
                      - thumbs_down
                      - denied
                      - tool_failure
                      - timeout
                      - error
                    description: "Anomalies that do not keep a turn. Default: none."
                    maxItems: 16
                  hold:
                    type: string
                    maxLength: 32
                    description: "How long the text of an idle turn stays in the sidecar's memory, in case a later call, another pod or feedback makes the turn worth keeping. Default: 15m."
                description: Which turns keep their text. Every call is counted whatever this says.
                x-kubernetes-preserve-unknown-fields: true
              redaction:
                type: object
                properties:
                  schemas:
                    type: array
                    items:
                      type: string
                    description: "Names of RedactionSchemas. Built in: pci, gdpr, hipaa and pipl. While one is missing, no text is kept."
                    maxItems: 32
                  scanEveryCall:
                    type: boolean
                    description: "Whether the text of turns that are not kept is scanned too, so that every span counts the personal data in it. It costs CPU. Default: false."
                description: What is masked beyond the built-in detectors, which are always on.
                x-kubernetes-preserve-unknown-fields: true
              retention:
                type: object
                properties:
                  raw:
                    type: string
                    maxLength: 32
                    description: "The lifetime of the original text, sealed. It is read only with a second person's approval. Default: not kept."
                    x-kubernetes-validations:
                    - rule: self.matches('^[0-9.].*[a-zA-Z]$')
                      message: write a number and a unit, such as 30d
                  redacted:
                    type: string
                    maxLength: 32
                    description: "The lifetime of redacted text. Default: 30d."
                    x-kubernetes-validations:
                    - rule: self.matches('^[0-9.].*[a-zA-Z]$')
                      message: write a number and a unit, such as 30d
                  facts:
                    type: string
                    maxLength: 32
                    description: "The lifetime of facts: tokens, cost, timing and outcome. Default: 400d."
                    x-kubernetes-validations:
                    - rule: self.matches('^[0-9.].*[a-zA-Z]$')
                      message: write a number and a unit, such as 30d
                  candidates:
                    type: string
                    maxLength: 32
                    description: "The lifetime of the ids and scores of search hits that reached no later prompt. Default: that of facts."
                  sampled:
                    type: object
                    properties:
                      raw:
                        type: string
                        maxLength: 32
                        description: For the original text.
                      redacted:
                        type: string
                        maxLength: 32
                        description: For the redacted text.
                    description: Other lifetimes for the text of turns that were kept by percent.
                    x-kubernetes-preserve-unknown-fields: true
                  anomalies:
                    type: object
                    properties:
                      raw:
                        type: string
                        maxLength: 32
                        description: For the original text.
                      redacted:
                        type: string
                        maxLength: 32
                        description: For the redacted text.
                    description: Other lifetimes for the text of turns that were kept as anomalies.
                    x-kubernetes-preserve-unknown-fields: true
                  highRisk:
                    type: object
                    properties:
                      raw:
                        type: string
                        maxLength: 32
                        description: For the original text.
                      redacted:
                        type: string
                        maxLength: 32
                        description: For the redacted text.
                    description: Other lifetimes for the text of turns that touched a high-risk route.
                    x-kubernetes-preserve-unknown-fields: true
                description: How long the store keeps each tier.
                x-kubernetes-preserve-unknown-fields: true
              budgets:
                type: array
                items:
                  type: object
                  properties:
                    name:
                      description: >-
                        Named in refusals and in the status. Unique within the policy. A new name
                        starts from nothing.
                      type: string
                      minLength: 1
                      maxLength: 63
                    limit:
                      description: >-
                        How much may be used in one window, by all the selected pods together. Give one
                        of its fields.
                      type: object
                      properties:
                        usd:
                          description: US dollars.
                          type: number
                          format: double
                        tokens:
                          description: Input and output tokens together, such as 500000 or 2M.
                          x-kubernetes-int-or-string: true
                        calls:
                          description: Calls that reach their server.
                          x-kubernetes-int-or-string: true
                        content:
                          description: >-
                            Bytes of redacted text sent to the store, such as 10Gi. Beyond it, only sampled
                            turns are shed.
                          x-kubernetes-int-or-string: true
                      x-kubernetes-validations:
                      - rule: "[has(self.usd), has(self.tokens), has(self.calls), has(self.content)].exists_one(given, given)"
                        message: give one of usd, tokens, calls and content
                      x-kubernetes-preserve-unknown-fields: true
                    window:
                      description: "When the count starts again: by the calendar, or with each turn or conversation."
                      type: string
                      enum:
                      - Minute
                      - Hour
                      - Day
                      - Month
                      - Turn
                      - Conversation
                    timeZone:
                      description: "Whose midnight starts a Day or a Month, such as Asia/Shanghai or +08:00. Default: UTC."
                      type: string
                    routes:
                      description: "Names of this policy's routes. Only their calls count. Default: every model call."
                      type: array
                      items:
                        type: string
                      maxItems: 256
                    per:
                      description: Gives each of these the whole limit. Calls that name no user share one.
                      type: array
                      items:
                        type: string
                        enum:
                        - Namespace
                        - Workload
                        - Model
                        - User
                      maxItems: 4
                    action:
                      description: "Block refuses a call that does not fit. Warn only marks and counts it, as a dry run. Default: Block."
                      type: string
                      enum:
                      - Block
                      - Warn
                    whenUnavailable:
                      description: "What a blocking budget does once the store has been away for longer than its leases last. Default: Refuse."
                      type: string
                      enum:
                      - Refuse
                      - Allow
                    acrossClusters:
                      description: "In a ClusterTracePolicy: one count for all the clusters of a store whose policy and budget have these names."
                      type: boolean
                  required:
                  - name
                  - limit
                  - window
                  x-kubernetes-validations:
                  - rule: "!has(self.timeZone) || !(self.window in ['Turn', 'Conversation'])"
                    message: a turn or a conversation has no time zone
                  x-kubernetes-preserve-unknown-fields: true
                description: >-
                  Limits on dollars, tokens, calls or stored text. A call must fit every budget
                  that covers it.
                maxItems: 32
                x-kubernetes-validations:
                - rule: self.all(a, self.exists_one(b, a.name == b.name))
                  message: two budgets have one name
              rateLimits:
                type: array
                items:
                  type: object
                  properties:
                    name:
                      description: Named in refusals. Unique within the policy.
                      type: string
                      minLength: 1
                      maxLength: 63
                    calls:
                      description: How many calls each pod may make in one period. They may all come at once.
                      type: integer
                      format: uint32
                      minimum: 1
                    every:
                      description: The period, such as 1s or 1m.
                      type: string
                      maxLength: 32
                    routes:
                      description: "Names of this policy's routes. Only their calls count. Default: every model call."
                      type: array
                      items:
                        type: string
                      maxItems: 256
                    per:
                      description: Gives each User or Model the whole rate.
                      type: array
                      items:
                        type: string
                        enum:
                        - Namespace
                        - Workload
                        - Model
                        - User
                      maxItems: 2
                      x-kubernetes-validations:
                      - rule: self.all(per, per in ['User', 'Model'])
                        message: a rate is split only per User or Model
                  required:
                  - name
                  - calls
                  - every
                  x-kubernetes-preserve-unknown-fields: true
                description: Limits on how fast each pod may call. A call beyond one gets status 429.
                maxItems: 32
              context:
                type: object
                properties:
                  user:
                    type: object
                    properties:
                      baggage:
                        type: string
                        description: A key of the W3C baggage.
                        minLength: 1
                        maxLength: 128
                      header:
                        type: string
                        description: A request header.
                        minLength: 1
                        maxLength: 128
                      body:
                        type: string
                        description: "A field of the request's JSON, outside its messages, with dots between keys: metadata.ticket."
                        minLength: 1
                        maxLength: 128
                    description: The end user. Only a pseudonym is recorded.
                    x-kubernetes-preserve-unknown-fields: true
                  conversation:
                    type: object
                    properties:
                      baggage:
                        type: string
                        description: A key of the W3C baggage.
                        minLength: 1
                        maxLength: 128
                      header:
                        type: string
                        description: A request header.
                        minLength: 1
                        maxLength: 128
                      body:
                        type: string
                        description: "A field of the request's JSON, outside its messages, with dots between keys: metadata.ticket."
                        minLength: 1
                        maxLength: 128
                    description: The conversation's id.
                    x-kubernetes-preserve-unknown-fields: true
                  channel:
                    type: object
                    properties:
                      baggage:
                        type: string
                        description: A key of the W3C baggage.
                        minLength: 1
                        maxLength: 128
                      header:
                        type: string
                        description: A request header.
                        minLength: 1
                        maxLength: 128
                      body:
                        type: string
                        description: "A field of the request's JSON, outside its messages, with dots between keys: metadata.ticket."
                        minLength: 1
                        maxLength: 128
                    description: Where the user came from, such as web or phone.
                    x-kubernetes-preserve-unknown-fields: true
                  purpose:
                    type: object
                    properties:
                      baggage:
                        type: string
                        description: A key of the W3C baggage.
                        minLength: 1
                        maxLength: 128
                      header:
                        type: string
                        description: A request header.
                        minLength: 1
                        maxLength: 128
                      body:
                        type: string
                        description: "A field of the request's JSON, outside its messages, with dots between keys: metadata.ticket."
                        minLength: 1
                        maxLength: 128
                    description: What the call is for, such as answer or summarise.
                    x-kubernetes-preserve-unknown-fields: true
                  businessId:
                    type: object
                    properties:
                      baggage:
                        type: string
                        description: A key of the W3C baggage.
                        minLength: 1
                        maxLength: 128
                      header:
                        type: string
                        description: A request header.
                        minLength: 1
                        maxLength: 128
                      body:
                        type: string
                        description: "A field of the request's JSON, outside its messages, with dots between keys: metadata.ticket."
                        minLength: 1
                        maxLength: 128
                    description: An order or ticket that ties several conversations together.
                    x-kubernetes-preserve-unknown-fields: true
                  promptVersion:
                    type: object
                    properties:
                      baggage:
                        type: string
                        description: A key of the W3C baggage.
                        minLength: 1
                        maxLength: 128
                      header:
                        type: string
                        description: A request header.
                        minLength: 1
                        maxLength: 128
                      body:
                        type: string
                        description: "A field of the request's JSON, outside its messages, with dots between keys: metadata.ticket."
                        minLength: 1
                        maxLength: 128
                    description: The system prompt's version. Without one, its hash is recorded.
                    x-kubernetes-preserve-unknown-fields: true
                description: >-
                  Where requests say who the user is and what the call is for, if not under the
                  usual names.
                x-kubernetes-preserve-unknown-fields: true
              factAttributes:
                type: array
                items:
                  type: string
                description: >-
                  Globs for the keys of string attributes on the agent's own spans that are
                  facts, and not text. Under a ClusterTracePolicy, only its own list counts.
                maxItems: 256
              requestStreamUsage:
                type: boolean
                description: "Whether an OpenAI or Azure chat stream that does not ask for its token usage is made to. The extra chunk never reaches the agent. If false, such a stream's cost is an estimate. Default: true."
            description: A floor for the agent pods of many namespaces. No TracePolicy can loosen it.
            x-kubernetes-validations:
            - rule: "!has(self.requireInjection) || !self.requireInjection || !has(self.selector)"
              message: requireInjection goes by namespaceSelector, not selector
            - rule: "!has(self.minimum) || !has(self.maximum) || !has(self.minimum.samplingPercent) || !has(self.maximum.samplingPercent) || self.minimum.samplingPercent <= self.maximum.samplingPercent"
              message: minimum.samplingPercent is above the maximum
            x-kubernetes-preserve-unknown-fields: true
          status:
            type: object
            properties:
              observedGeneration:
                type: integer
                format: int64
                description: The generation that this status describes.
              selectedPods:
                type: integer
                format: uint32
                minimum: 0
                description: How many running pods with a sidecar the policy selects.
              enforcingPods:
                type: integer
                format: uint32
                minimum: 0
                description: How many of them have confirmed that they enforce this generation.
              budgetUsed:
                type: string
                description: How full its fullest budget is, such as 82%.
              budgets:
                type: array
                items:
                  description: Spend against limit. Of a budget that is split, the part that has spent most.
                  type: object
                  properties:
                    name:
                      description: The budget's name.
                      type: string
                    spent:
                      description: What has been spent in this window.
                      type: string
                    limit:
                      description: The limit and its window.
                      type: string
                    percent:
                      description: The one as a share of the other.
                      type: integer
                      format: uint32
                      minimum: 0
                    exceeded:
                      description: Whether some call did not fit.
                      type: boolean
                    part:
                      description: The user, model or workload that this describes.
                      type: string
                    resetsAt:
                      description: When the window ends.
                      type: string
                description: Each budget's current window.
              coverage:
                type: object
                properties:
                  workloads:
                    type: integer
                    format: uint32
                    minimum: 0
                    description: >-
                      How many running workloads the policy selects, with a sidecar or meant to have
                      one.
                  workloadsWithGaps:
                    type: integer
                    format: uint32
                    minimum: 0
                    description: How many of them are not wholly governed.
                  gaps:
                    type: array
                    items:
                      description: Some pods of a workload that are not wholly governed.
                      type: object
                      properties:
                        workload:
                          description: As NAMESPACE/NAME.
                          type: string
                        state:
                          description: Such as missing_sidecar, stale, bypassed or failing_tls.
                          type: string
                        message:
                          description: The cause and the fix.
                          type: string
                    description: The gravest gaps.
                  unroutedHosts:
                    type: array
                    items:
                      type: string
                    description: Hosts that the pods have reached over TLS and that no route names.
                  matchedRoutes:
                    type: array
                    items:
                      type: string
                    description: The routes that some call has matched.
                  unmatchedRoutes:
                    type: array
                    items:
                      type: string
                    description: The routes that no call has ever matched.
                  turnsWithoutUserPercent:
                    type: integer
                    format: uint32
                    minimum: 0
                    description: >-
                      The share of the pods' turns that named no user, rounded up to ten. No erasure
                      of a user reaches those.
                  dropped:
                    type: array
                    items:
                      type: string
                    description: What the pods' sidecars have had to drop, and why.
                description: How the selected workloads stand.
              lastGood:
                type: string
                description: "While the policy is not accepted: as JSON, the version and the schemas that stay in force."
              conditions:
                type: array
                items:
                  description: A standard Kubernetes condition.
                  type: object
                  properties:
                    type:
                      description: Accepted, Enforced, Covered or Honoured.
                      type: string
                    status:
                      description: True or False.
                      type: string
                    reason:
                      description: The cause, as one word.
                      type: string
                    message:
                      description: The cause, for people.
                      type: string
                    observedGeneration:
                      description: The generation that this condition describes.
                      type: integer
                      format: int64
                    lastTransitionTime:
                      description: When the status last changed.
                      type: string
                      format: date-time
                  required:
                  - type
                  - status
                  - reason
                  - message
                  - observedGeneration
                  - lastTransitionTime
                description: "Accepted: it is valid. Enforced: every selected sidecar has it. Covered: no selected workload has a gap. Honoured: no floor overrides it."
                x-kubernetes-list-map-keys:
                - type
                x-kubernetes-list-type: map
            description: How far the policy is in force.
    subresources:
      status: {}
    additionalPrinterColumns:
    - name: Accepted
      type: string
      jsonPath: .status.conditions[?(@.type=="Accepted")].status
    - name: Enforcing
      type: integer
      jsonPath: .status.enforcingPods
    - name: Pods
      type: integer
      jsonPath: .status.selectedPods
    - name: Gaps
      type: integer
      jsonPath: .status.coverage.workloadsWithGaps
    - name: Budget
      type: string
      jsonPath: .status.budgetUsed
    - name: Age
      type: date
      jsonPath: .metadata.creationTimestamp
---
apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata:
  name: pricelists.tracekeep.dev
  annotations:
    helm.sh/resource-policy: keep
spec:
  group: tracekeep.dev
  scope: Cluster
  names:
    kind: PriceList
    plural: pricelists
    singular: pricelist
    categories:
    - tracekeep
  versions:
  - name: v1alpha1
    served: true
    storage: true
    schema:
      openAPIV3Schema:
        type: object
        description: Prices that replace the providers' list prices, for every agent in the cluster.
        x-kubernetes-preserve-unknown-fields: true
        properties:
          spec:
            type: object
            properties:
              prices:
                type: array
                items:
                  type: object
                  properties:
                    models:
                      description: Globs for the answering or the requested model.
                      type: array
                      items:
                        type: string
                      maxItems: 64
                    hosts:
                      description: "Globs for the host that serves it. Omitted: any."
                      type: array
                      items:
                        type: string
                      maxItems: 64
                    from:
                      description: "When it comes into force: 2027-01-31 (midnight UTC), or an RFC 3339 time. Omitted: always."
                      type: string
                    until:
                      description: The first moment at which it is no longer in force.
                      type: string
                    usdPerMillionTokens:
                      description: US dollars for a million tokens of each kind.
                      type: object
                      properties:
                        input:
                          description: Input that is neither read from the cache nor written to it.
                          type: number
                          format: double
                        output:
                          description: Output, reasoning included. Write 0 for an embedding model.
                          type: number
                          format: double
                        cacheRead:
                          description: "Default: the input price."
                          type: number
                          format: double
                        cacheWrite:
                          description: "Default: the input price."
                          type: number
                          format: double
                        cacheWrite1h:
                          description: "For entries that live an hour. Default: the cacheWrite price."
                          type: number
                          format: double
                      required:
                      - input
                      - output
                      x-kubernetes-preserve-unknown-fields: true
                  required:
                  - models
                  - usdPerMillionTokens
                  x-kubernetes-preserve-unknown-fields: true
                description: >-
                  Of the entries in force that match a call, one with hosts wins, then the latest
                  from, then the first.
                maxItems: 1024
            required:
            - prices
            description: Prices that replace the providers' list prices, for every agent in the cluster.
            x-kubernetes-preserve-unknown-fields: true
---
apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata:
  name: redactionschemas.tracekeep.dev
  annotations:
    helm.sh/resource-policy: keep
spec:
  group: tracekeep.dev
  scope: Cluster
  names:
    kind: RedactionSchema
    plural: redactionschemas
    singular: redactionschema
    categories:
    - tracekeep
  versions:
  - name: v1alpha1
    served: true
    storage: true
    schema:
      openAPIV3Schema:
        type: object
        description: >-
          What to replace beyond the built-in detectors, and how. A TracePolicy uses it
          by name.
        x-kubernetes-preserve-unknown-fields: true
        properties:
          spec:
            type: object
            properties:
              rules:
                type: array
                items:
                  type: object
                  properties:
                    name:
                      description: "Shown in capitals in place of the value. Default: the detector's name."
                      type: string
                      minLength: 1
                      maxLength: 40
                    detector:
                      description: A built-in detector, whose default of masking this rule replaces.
                      type: string
                      enum:
                      - email
                      - phone
                      - card
                      - iban
                      - ssn
                      - china_id
                      - ip
                      - api_key
                      - jwt
                      - private_key
                      - credential
                    pattern:
                      description: >-
                        A regular expression, with no look-around. If it has a group (?<value>...),
                        only that is replaced. Write a space at either end as \s.
                      type: string
                      minLength: 1
                      maxLength: 4096
                    words:
                      description: Whole words or phrases, in any letter case.
                      type: array
                      items:
                        type: string
                        minLength: 1
                        maxLength: 256
                      maxItems: 10000
                    keys:
                      description: >-
                        Keys whose values are replaced, in JSON and after `key:` or `key=`. Case and
                        separators do not matter.
                      type: array
                      items:
                        type: string
                        minLength: 1
                        maxLength: 64
                      maxItems: 256
                    paths:
                      description: >-
                        Nested JSON keys, such as customer.name, at any depth and through any lists. *
                        is any key.
                      type: array
                      items:
                        type: string
                        minLength: 1
                        maxLength: 256
                      maxItems: 256
                    action:
                      description: >-
                        Mask (the default) gives [NAME]; Hash, [NAME:token], the same for the same
                        value; KeepLastFour, [NAME:1234]; Drop, nothing.
                      type: string
                      enum:
                      - KeepLastFour
                      - Hash
                      - Mask
                      - Drop
                  x-kubernetes-preserve-unknown-fields: true
                description: >-
                  Each has one of detector, pattern, words, keys and paths. Where two cover the
                  same text, the action that shows less wins.
                maxItems: 256
              allow:
                type: array
                items:
                  type: string
                  minLength: 1
                  maxLength: 256
                description: >-
                  Values that this schema's rules leave alone, such as "*@example.com". Secrets
                  are never left.
                maxItems: 1024
              examples:
                type: array
                items:
                  type: object
                  properties:
                    input:
                      description: A text, which may be JSON.
                      type: string
                    output:
                      description: >-
                        What this schema and the built-in detectors make of it. Write a hashed value as
                        [NAME:hash].
                      type: string
                  required:
                  - input
                  - output
                  x-kubernetes-preserve-unknown-fields: true
                description: Texts with their expected results. A schema that fails one is refused.
                maxItems: 256
            required:
            - rules
            description: >-
              What to replace beyond the built-in detectors, and how. A TracePolicy uses it
              by name.
            x-kubernetes-preserve-unknown-fields: true
