"""All that people read: verdicts, pages, tables for a terminal, and a sweep's files. Facts are worded only here."""

REPORT = "report.html"
RECOMMENDED = "recommended.yaml"
