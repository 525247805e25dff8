from kgagent.cli import main

raise SystemExit(main())
