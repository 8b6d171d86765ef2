"""The event model: Avro schemas, validation, the codec and the errors."""
