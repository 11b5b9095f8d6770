# Alerts on the figures of `jobtrail web`. docs/monitoring.md says what each figure means.
groups:
  - name: jobtrail
    rules:
      - alert: JobtrailNotScraped
        expr: up{job="jobtrail"} == 0 or absent(up{job="jobtrail"})
        for: 5m
        labels: {severity: critical}
        annotations:
          summary: "The dashboard is not scraped, so no other alert can fire."

      - alert: JobtrailDown
        expr: jobtrail_up == 0
        for: 2m
        labels: {severity: critical}
        annotations:
          summary: "The pool takes no jobs. Run `jobtrail status`."

      - alert: JobtrailBusHasNoMajority
        expr: jobtrail_problems{code="bus_no_majority"} > 0
        for: 1m
        labels: {severity: critical}
        annotations:
          summary: "No majority of the bus's servers holds the log."

      - alert: JobtrailBusServerAiling
        expr: jobtrail_bus_server{state="up"} == 0
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.server }} is down, cut off or behind. The pool may not outlast another."

      - alert: JobtrailServiceMissing
        expr: jobtrail_services < jobtrail_services_expected
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: "A {{ $labels.service }} is gone, which leaves {{ $value }}."

      - alert: JobtrailCertificateExpiresSoon
        expr: jobtrail_certificate_expiry_timestamp_seconds - time() < 30 * 86400
        labels: {severity: warning}
        annotations:
          summary: "The certificate of {{ $labels.name }} expires within 30 days."

      - alert: JobtrailCertificateExpiresNow
        expr: jobtrail_certificate_expiry_timestamp_seconds - time() < 3 * 86400
        labels: {severity: critical}
        annotations:
          summary: "The certificate of {{ $labels.name }} expires within 3 days, or has expired."

      - alert: JobtrailDiskLow
        expr: jobtrail_disk_free_bytes / jobtrail_disk_size_bytes < 0.1
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: "The disk of the {{ $labels.part }} on {{ $labels.host }} is over 90% full."

      - alert: JobtrailDiskFilling
        expr: >-
          predict_linear(jobtrail_disk_free_bytes[6h], 86400) < 0
          and jobtrail_disk_free_bytes / jobtrail_disk_size_bytes < 0.4
        for: 1h
        labels: {severity: critical}
        annotations:
          summary: "The disk of the {{ $labels.part }} on {{ $labels.host }} will be full within a day."

      - alert: JobtrailFileStoreFull
        expr: jobtrail_stream_bytes{stream="files"} / ignoring (stream) jobtrail_file_store_limit_bytes > 0.9
        for: 30m
        labels: {severity: warning}
        annotations:
          summary: "Staged files take over 90% of the policy's file_store."

      - alert: JobtrailNodesLackAccounts
        expr: jobtrail_nodes_lacking_accounts > 0
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: "Unix accounts are missing on {{ $value }} of the nodes. Run `jobtrail node list`."

      - alert: JobtrailArchivingAiling
        expr: jobtrail_problems{code=~"archiver_missing|archiver_failing|archive_unreadable"} > 0
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: "The archive has the problem {{ $labels.code }}. Run `jobtrail status`."

      - alert: JobtrailNodesOut
        expr: jobtrail_nodes{state=~"lost|quarantined"} > 0
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: "{{ $value }} of the nodes are {{ $labels.state }}. Run `jobtrail node list`."

      - alert: JobtrailViewsBehind
        expr: jobtrail_view_lag_commits > 1000
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: "The {{ $labels.view }} view is far behind the log, so queries wait."

      - alert: JobtrailClockSkewed
        expr: abs(jobtrail_clock_skew_seconds) > 30
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: "The clock of the {{ $labels.part }} is off by over 30 s."
