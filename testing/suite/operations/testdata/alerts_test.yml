rule_files: [../../../../packaging/alerts.yml]
tests:
  # n1 is cut off and still believes that web and it are up. db was stopped on purpose.
  - interval: 1m
    input_series:
      - {series: 'holdfast_agent_healthy{job="shop",instance="n1"}', values: 0x10}
      - {series: 'holdfast_agent_healthy{job="shop",instance="n2"}', values: 1x10}
      - {series: 'holdfast_service_status{job="shop",instance="n1",service="web",status="down"}', values: 0x10}
      - {series: 'holdfast_service_status{job="shop",instance="n2",service="web",status="down"}', values: 1x10}
      - {series: 'holdfast_service_status{job="shop",instance="n2",service="db",status="down"}', values: 1x10}
      - {series: 'holdfast_service_wanted{job="shop",instance="n1",service="web"}', values: 1x10}
      - {series: 'holdfast_service_wanted{job="shop",instance="n2",service="web"}', values: 1x10}
      - {series: 'holdfast_service_wanted{job="shop",instance="n2",service="db"}', values: 0x10}
      - {series: 'holdfast_node_up{job="shop",instance="n1",node="n1"}', values: 1x10}
      - {series: 'holdfast_node_up{job="shop",instance="n2",node="n1"}', values: 0x10}
    alert_rule_test:
      - eval_time: 8m
        alertname: HoldfastServiceDown
        exp_alerts:
          - exp_labels: {job: shop, service: web, severity: critical}
            exp_annotations: {summary: web runs nowhere; see holdfast explain}
      - eval_time: 8m
        alertname: HoldfastNodeDown
        exp_alerts:
          - exp_labels: {job: shop, node: n1, severity: warning}
            exp_annotations: {summary: n1 is no member}
  # Of two pairs, one does not become redundant.
  - interval: 1m
    input_series:
      - {series: 'holdfast_pair_state{job="shop",instance="n1",state="redundant"}', values: 0x10}
      - {series: 'holdfast_pair_state{job="shop",instance="n1",state="forming"}', values: 1x10}
      - {series: 'holdfast_pair_state{job="mail",instance="m1",state="redundant"}', values: 1x10}
      - {series: 'holdfast_pair_state{job="mail",instance="m1",state="forming"}', values: 0x10}
    alert_rule_test:
      - eval_time: 8m
        alertname: HoldfastPairNotRedundant
        exp_alerts:
          - exp_labels: {job: shop, severity: warning}
            exp_annotations: {summary: The pair would not outlast the loss of a node; see holdfast status}
