"""The log on Apache Kafka. Importing its modules loads the Kafka client."""
