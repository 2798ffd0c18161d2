"""What people read: `report.html` for a run or a sweep, and a sweep's other files."""

REPORT = "report.html"
RECOMMENDED = "recommended.yaml"
