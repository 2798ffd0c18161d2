name: base-hindi
delete: false
release:
- models:/base-hindi/1
