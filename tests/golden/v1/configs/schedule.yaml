action: apply
schedules:
- language: hindi
  cron: 0 3 * * 0
  config: run.yaml
