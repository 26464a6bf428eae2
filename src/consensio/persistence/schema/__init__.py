"""The record types that a saved model may contain, keyed by their stored names.

Stored names never change, and a file can refer only to the types listed here. Changing a record's
stored keys or their meaning requires a new format version and a migration in `migrations.py`.
"""

from consensio.persistence.schema import auto, continuous, discrete

CATEGORICAL_RECORDS = discrete.RECORDS | auto.CATEGORICAL_RECORDS
RECORDS = CATEGORICAL_RECORDS | continuous.RECORDS | auto.CONTINUOUS_RECORDS
RECORD_NAMES = {record_type.cls: name for name, record_type in RECORDS.items()}
