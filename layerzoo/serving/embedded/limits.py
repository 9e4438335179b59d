"""What the embedded engine refuses. Each limit is above real use, and keeps memory bounded."""

# This is 10,000 MNIST rows as JSON, with room to spare.
MOST_BODY_BYTES = 64 * 2**20
# No tensor has more dimensions than this.
MOST_NESTING = 32
# Short rows can have long codes, so a small request could ask for more than memory holds.
MOST_ANSWER_VALUES = 2**25
# Past these a client is better off with a refusal than with the wait.
MOST_QUEUED_REQUESTS = 1024
MOST_QUEUED_BYTES = 8 * MOST_BODY_BYTES
# Kubernetes kills a process 30 seconds after it asks it to stop.
MOST_CLOSING_SECONDS = 25
