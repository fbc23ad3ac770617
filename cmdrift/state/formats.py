"""The kinds of stored data. Each has its own version, and its own chain of migrations.

docs/architecture.md says how to change one.
"""

from cmdrift.state.codec import Format
from cmdrift.state.migrations import checkpoint_2, model_2, stream_2

# A worker's commit record, its journal, and what a snapshot holds besides the streams.
CHECKPOINT = Format("checkpoint", (checkpoint_2.migrate,))
# One stream: in a worker's snapshot, or as a saved pipeline.
STREAM = Format("stream state", (stream_2.migrate,))
# The data of a model update. Deployed clients refuse a version that they don't know.
MODEL = Format("model", (model_2.migrate,))
# Records that wait for their labels, or pass from one worker to another.
RECORDS = Format("records")
# What goes with them on a relay topic.
RELAY = Format("relay message")
# The definition in a region's message.
REGION = Format("region")
