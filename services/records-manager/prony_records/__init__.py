"""The records-manager: the ledger, live figures, exact statistics and the export files. Internal."""
