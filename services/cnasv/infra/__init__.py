"""Settings, and the three replaceable backends: database, object store and queues."""
