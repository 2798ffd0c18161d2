from tokext.cli.main import main

raise SystemExit(main())
