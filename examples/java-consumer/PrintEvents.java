import java.io.File;
import java.io.IOException;
import java.io.PrintStream;
import java.nio.ByteBuffer;
import java.nio.charset.StandardCharsets;
import java.time.Duration;
import java.util.HashMap;
import java.util.List;
import java.util.Map;
import java.util.function.Consumer;
import org.apache.avro.Schema;
import org.apache.avro.generic.GenericData;
import org.apache.avro.generic.GenericDatumReader;
import org.apache.avro.generic.GenericRecord;
import org.apache.avro.io.DecoderFactory;
import org.apache.avro.message.BinaryMessageDecoder;
import org.apache.kafka.clients.consumer.ConsumerRecord;
import org.apache.kafka.clients.consumer.KafkaConsumer;
import org.apache.kafka.common.TopicPartition;
import org.apache.kafka.common.serialization.ByteArrayDeserializer;

/** Prints the events that a log's topics hold now, as JSON lines, using no fabriclog code. */
public final class PrintEvents {
  private static final int CONFLUENT_HEADER_BYTES = 5;

  private final Schema readerSchema;
  private final BinaryMessageDecoder<GenericRecord> singleObject;
  private final Map<ByteBuffer, Schema> writerSchemas;

  private PrintEvents(Schema readerSchema, Map<ByteBuffer, Schema> writerSchemas) {
    this.readerSchema = readerSchema;
    this.writerSchemas = writerSchemas;
    this.singleObject = new BinaryMessageDecoder<>(GenericData.get(), readerSchema);
    writerSchemas.values().forEach(singleObject::addSchema);
  }

  public static void main(String[] args) throws IOException {
    if (args.length < 4) {
      System.err.println("usage: PrintEvents BROKERS PREFIX AVSC_FOLDER TOPIC...");
      System.exit(2);
    }
    Map<String, Object> settings =
        Map.of(
            "bootstrap.servers", args[0],
            "isolation.level", "read_committed",
            "auto.offset.reset", "none",
            "allow.auto.create.topics", "false",
            "default.api.timeout.ms", "15000");
    var bytes = new ByteArrayDeserializer();
    var out = new PrintStream(System.out, true, StandardCharsets.UTF_8);
    try (var kafka = new KafkaConsumer<>(settings, bytes, bytes)) {
      // Needed only for records of another release, and for those in Confluent's framing.
      Map<ByteBuffer, Schema> writerSchemas = new HashMap<>();
      readAll(kafka, args[1] + ".schemas", record -> {
        var text = new String(record.value(), StandardCharsets.UTF_8);
        writerSchemas.putIfAbsent(ByteBuffer.wrap(record.key()), new Schema.Parser().parse(text));
      });

      for (String topic : List.of(args).subList(3, args.length)) {
        Schema schema = new Schema.Parser().parse(new File(args[2], topic + ".avsc"));
        var decoder = new PrintEvents(schema, writerSchemas);
        readAll(kafka, args[1] + "." + topic, record -> {
          try {
            out.println(decoder.decode(record.value()));
          } catch (IOException | RuntimeException error) {
            System.err.printf(
                "skipped %s/%d offset %d: %s%n", topic, record.partition(), record.offset(), error);
          }
        });
      }
    }
  }

  private GenericRecord decode(byte[] value) throws IOException {
    if (value[0] != 0) {
      return singleObject.decode(value);
    }
    Schema writerSchema = writerSchemas.get(ByteBuffer.wrap(value, 0, CONFLUENT_HEADER_BYTES));
    if (writerSchema == null) {
      throw new IOException("the log does not keep this record's schema");
    }
    int length = value.length - CONFLUENT_HEADER_BYTES;
    var body = DecoderFactory.get().binaryDecoder(value, CONFLUENT_HEADER_BYTES, length, null);
    return new GenericDatumReader<GenericRecord>(writerSchema, readerSchema).read(null, body);
  }

  private static void readAll(
      KafkaConsumer<byte[], byte[]> kafka,
      String topic,
      Consumer<ConsumerRecord<byte[], byte[]>> action) {
    List<TopicPartition> partitions =
        kafka.partitionsFor(topic).stream()
            .map(info -> new TopicPartition(topic, info.partition()))
            .toList();
    if (partitions.isEmpty()) {
      throw new IllegalArgumentException("there is no topic " + topic);
    }
    kafka.assign(partitions);
    kafka.seekToBeginning(partitions);
    Map<TopicPartition, Long> ends = kafka.endOffsets(partitions);
    // The position, unlike the last record's offset, also moves past transaction markers.
    while (partitions.stream().anyMatch(each -> kafka.position(each) < ends.get(each))) {
      kafka.poll(Duration.ofMillis(100)).forEach(action);
    }
  }
}
