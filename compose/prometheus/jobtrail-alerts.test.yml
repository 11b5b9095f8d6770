# promtool test rules jobtrail-alerts.test.yml
rule_files: [jobtrail-alerts.yml]
evaluation_interval: 1m

tests:
  - name: a sound pool raises nothing, nor does a short failover
    interval: 1m
    input_series:
      - {series: 'up{job="jobtrail"}', values: 1x90}
      - {series: jobtrail_up, values: 1x10 0 1x79}
      - {series: 'jobtrail_problems{code="bus_no_majority"}', values: 0x10 1 0x79}
      - {series: 'jobtrail_bus_server{server="bus1",state="up"}', values: 1x10 0 0 1x78}
      - {series: 'jobtrail_bus_server{server="bus1",state="down"}', values: 0x10 1 1 0x78}
      - {series: 'jobtrail_services{service="controller"}', values: 2x10 1 1 2x78}
      - {series: 'jobtrail_services_expected{service="controller"}', values: 2x90}
      - {series: 'jobtrail_certificate_expiry_timestamp_seconds{name="bus1"}', values: 2700000x90}
      - {series: 'jobtrail_disk_size_bytes{part="bus",host="bus1"}', values: 100000x90}
      - {series: 'jobtrail_disk_free_bytes{part="bus",host="bus1"}', values: 30000-1x90}
      - {series: 'jobtrail_stream_bytes{stream="files"}', values: 80x90}
      - {series: 'jobtrail_stream_bytes{stream="log"}', values: 500x90}
      - {series: jobtrail_file_store_limit_bytes, values: 100x90}
      - {series: jobtrail_nodes_lacking_accounts, values: 0x90}
      - {series: 'jobtrail_nodes{state="drained"}', values: 3x90}
      - {series: 'jobtrail_view_lag_commits{view="queue"}', values: 20x90}
      - {series: 'jobtrail_clock_skew_seconds{part="node n1"}', values: 6x90}
    promql_expr_test:
      - {expr: 'count_over_time(ALERTS{alertstate="firing"}[90m])', eval_time: 90m, exp_samples: []}

  - name: each fault that lasts raises its alert
    interval: 1m
    input_series:
      - {series: 'up{job="jobtrail"}', values: 0x90}
      - {series: jobtrail_up, values: 0x90}
      - {series: 'jobtrail_problems{code="bus_no_majority"}', values: 1x90}
      - {series: 'jobtrail_bus_server{server="bus1",state="up"}', values: 0x90}
      - {series: 'jobtrail_services{service="controller"}', values: 1x90}
      - {series: 'jobtrail_services_expected{service="controller"}', values: 2x90}
      - {series: 'jobtrail_certificate_expiry_timestamp_seconds{name="bus1"}', values: 86400x90}
      - {series: 'jobtrail_certificate_expiry_timestamp_seconds{name="bus2"}', values: 864000x90}
      - {series: 'jobtrail_disk_size_bytes{part="bus",host="bus1"}', values: 100000x90}
      - {series: 'jobtrail_disk_free_bytes{part="bus",host="bus1"}', values: 9000x90}
      - {series: 'jobtrail_disk_size_bytes{part="projector",host="head1"}', values: 100000x90}
      - {series: 'jobtrail_disk_free_bytes{part="projector",host="head1"}', values: 30000-100x90}
      - {series: 'jobtrail_stream_bytes{stream="files"}', values: 95x90}
      - {series: jobtrail_file_store_limit_bytes, values: 100x90}
      - {series: jobtrail_nodes_lacking_accounts, values: 2x90}
      - {series: 'jobtrail_problems{code="archiver_missing"}', values: 1x90}
      - {series: 'jobtrail_nodes{state="lost"}', values: 3x90}
      - {series: 'jobtrail_view_lag_commits{view="queue"}', values: 5000x90}
      - {series: 'jobtrail_clock_skew_seconds{part="node n1"}', values: -60+0x90}
    promql_expr_test:
      - expr: count by (alertname) (ALERTS{alertstate="firing"})
        eval_time: 90m
        exp_samples:
          - {labels: '{alertname="JobtrailNotScraped"}', value: 1}
          - {labels: '{alertname="JobtrailDown"}', value: 1}
          - {labels: '{alertname="JobtrailBusHasNoMajority"}', value: 1}
          - {labels: '{alertname="JobtrailBusServerAiling"}', value: 1}
          - {labels: '{alertname="JobtrailServiceMissing"}', value: 1}
          - {labels: '{alertname="JobtrailCertificateExpiresSoon"}', value: 2}
          - {labels: '{alertname="JobtrailCertificateExpiresNow"}', value: 1}
          - {labels: '{alertname="JobtrailDiskLow"}', value: 1}
          - {labels: '{alertname="JobtrailDiskFilling"}', value: 1}
          - {labels: '{alertname="JobtrailFileStoreFull"}', value: 1}
          - {labels: '{alertname="JobtrailNodesLackAccounts"}', value: 1}
          - {labels: '{alertname="JobtrailArchivingAiling"}', value: 1}
          - {labels: '{alertname="JobtrailNodesOut"}', value: 1}
          - {labels: '{alertname="JobtrailViewsBehind"}', value: 1}
          - {labels: '{alertname="JobtrailClockSkewed"}', value: 1}
    alert_rule_test:
      - alertname: JobtrailServiceMissing
        eval_time: 10m
        exp_alerts:
          - exp_labels: {severity: warning, service: controller}
            exp_annotations: {summary: "A controller is gone, which leaves 1."}
      - alertname: JobtrailDiskFilling
        eval_time: 90m
        exp_alerts:
          - exp_labels: {severity: critical, part: projector, host: head1}
            exp_annotations: {summary: The disk of the projector on head1 will be full within a day.}

  - name: a scrape that was never configured is noticed
    interval: 1m
    input_series: []
    alert_rule_test:
      - alertname: JobtrailNotScraped
        eval_time: 10m
        exp_alerts:
          - exp_labels: {severity: critical, job: jobtrail}
            exp_annotations: {summary: "The dashboard is not scraped, so no other alert can fire."}
