"""What the server takes on. The store has its own limits on time, memory and the SPARQL text."""

MB = 1024 * 1024

SPARQL_BYTES = 32 * MB  # the body of a query or update, after gzip is undone
UPLOAD_BYTES = 2048 * MB  # the body of an upload, likewise
PARAMETERS = 1000  # in a URL or a form, and files in an upload
WHOLE_ANSWER_BYTES = 1 * MB  # a longer answer is streamed

REQUESTS = 64  # being answered at once
SUBSCRIBERS = 128  # to /events, counted apart so that they never take a request's turn
TURN_WAIT_S = 2  # for one of those places, before 503
STALL_S = 60  # a client that sends or takes nothing for this long is dropped
SHUTDOWN_S = 5  # for requests in progress when the server is told to stop
