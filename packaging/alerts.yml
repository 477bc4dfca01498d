# Example rules for Prometheus. Every agent reports on the whole cluster, so the
# rules merge their answers by job: give each cluster a job of its own.
groups:
  - name: holdfast
    rules:
      # An agent that has lost Consul reports what it last knew.
      - record: job_service:holdfast_service_down:min
        expr: >
          min by (job, service) (
            holdfast_service_status{status="down"} * ignoring (status) holdfast_service_wanted
            and on (job, instance) holdfast_agent_healthy == 1)
      - alert: HoldfastServiceDown
        expr: job_service:holdfast_service_down:min == 1
        for: 1m
        labels: {severity: critical}
        annotations: {summary: "{{ $labels.service }} runs nowhere; see holdfast explain"}
      - alert: HoldfastServiceStuck
        expr: max by (job, service) (holdfast_service_stuck and on (job, instance) holdfast_agent_healthy == 1) == 1
        for: 1m
        labels: {severity: critical}
        annotations: {summary: "{{ $labels.service }} waits for an operator; see holdfast explain"}
      - alert: HoldfastServiceDegraded
        expr: max by (job, service) (holdfast_service_status{status="warn"} and on (job, instance) holdfast_agent_healthy == 1) == 1
        for: 5m
        labels: {severity: warning}
        annotations: {summary: "{{ $labels.service }} is only partly up"}
      - alert: HoldfastHalted
        expr: max by (job) (holdfast_agent_halted) == 1
        labels: {severity: critical}
        annotations: {summary: "Consul was wiped or restored; nothing fails over until holdfast cluster recover"}
      - alert: HoldfastAgentOutOfTouch
        expr: holdfast_agent_healthy == 0
        for: 30s
        labels: {severity: critical}
        annotations: {summary: "{{ $labels.instance }} is no member in touch with Consul"}
      - alert: HoldfastNodeDown
        expr: max by (job, node) (holdfast_node_up and on (job, instance) holdfast_agent_healthy == 1) == 0
        for: 5m
        labels: {severity: warning}
        annotations: {summary: "{{ $labels.node }} is no member"}
      - alert: HoldfastPairNotRedundant
        expr: min by (job) (holdfast_pair_state{state="redundant"}) == 0
        for: 5m
        labels: {severity: warning}
        annotations: {summary: "The pair would not outlast the loss of a node; see holdfast status"}
      - alert: HoldfastFenceDeviceFailing
        expr: max by (job, node) (holdfast_node_failing_fence_devices) > 0
        labels: {severity: warning}
        annotations: {summary: "A device could not fence {{ $labels.node }}"}
      - alert: HoldfastProbeFailing
        expr: min by (job, probe, node) (holdfast_probe_passing and on (job, instance) holdfast_agent_healthy == 1) == 0
        for: 1m
        labels: {severity: warning}
        annotations: {summary: "{{ $labels.node }} fails the probe {{ $labels.probe }}; see holdfast status"}
      - alert: HoldfastStandbyUnfit
        expr: max by (job, service, node) (holdfast_service_unfit) == 1
        for: 15m
        labels: {severity: warning}
        annotations: {summary: "{{ $labels.node }} could not run {{ $labels.service }}; see holdfast doctor"}
      - alert: HoldfastResourcesFailing
        expr: increase(holdfast_events_total{kind="failure"}[15m]) > 3
        labels: {severity: warning}
        annotations: {summary: "Resources keep failing on {{ $labels.instance }}; see holdfast events"}
