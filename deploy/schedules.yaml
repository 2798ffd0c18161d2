# tokext schedule apply -c deploy/schedules.yaml
schedules:
  - {language: hindi, cron: "0 3 * * 0", config: ../pipelines/configs/nemotron3_nano_hindi.yaml}
  - {language: malayalam, cron: "0 3 * * 3", config: ../pipelines/configs/nemotron3_nano_malayalam.yaml}
