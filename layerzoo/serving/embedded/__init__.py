"""A server in Python that speaks TF Serving's protocol.

A request goes from `rest` or `rpc` to `Engine.predict`, which queues it in `batching` for a
signature of a loaded `version`. `runner` starts and stops it all.
"""
