"""The parts of a data folder. The engine cannot cancel a query, so it runs in processes that can be killed.

A request goes from a `guest` through `sharing` to the `holder`, which passes writes to the `writer` and reads
to the main `worker` or to `snapshots`. `child` is what runs inside each worker.
"""
