"""In Prony's own processes, imports nats without aiohttp.

nats needs aiohttp only for WebSockets, which Prony does not use. Importing it would delay every run by 0.3 s.
"""

from prony_common.import_shortcuts import import_without

import_without("nats", "aiohttp")
