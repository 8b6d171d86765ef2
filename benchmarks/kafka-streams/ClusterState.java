import java.io.IOException;
import java.io.PrintWriter;
import java.io.UncheckedIOException;
import java.nio.file.Path;
import java.util.ArrayList;
import java.util.HashMap;
import java.util.List;
import java.util.Map;
import java.util.Properties;
import java.util.concurrent.CountDownLatch;
import java.util.concurrent.atomic.AtomicLong;
import org.apache.avro.Schema;
import org.apache.avro.generic.GenericData;
import org.apache.avro.generic.GenericRecord;
import org.apache.avro.io.BinaryDecoder;
import org.apache.avro.io.DatumReader;
import org.apache.avro.io.DecoderFactory;
import org.apache.kafka.common.serialization.Serdes;
import org.apache.kafka.common.serialization.StringDeserializer;
import org.apache.kafka.common.serialization.StringSerializer;
import org.apache.kafka.common.serialization.ByteArrayDeserializer;
import org.apache.kafka.streams.KafkaStreams;
import org.apache.kafka.streams.StoreQueryParameters;
import org.apache.kafka.streams.Topology;
import org.apache.kafka.streams.processor.api.Processor;
import org.apache.kafka.streams.processor.api.ProcessorContext;
import org.apache.kafka.streams.processor.api.Record;
import org.apache.kafka.streams.state.KeyValueStore;
import org.apache.kafka.streams.state.QueryableStoreTypes;
import org.apache.kafka.streams.state.Stores;

/**
 * The cluster's current state, kept with Kafka Streams in RocksDB. It has no history or findings.
 *
 * <p>It runs two threads, keeps no changelog, and commits once, after the clock has stopped.
 * A key and a value are each a few JSON values with commas between, so that a row is their join.
 */
public class ClusterState {
  static final List<String> TOPICS =
      List.of("topology", "allocations", "faults", "kv", "jobs", "metrics");
  static final int HEADER_BYTES = 10;

  static final Map<String, Schema> schemas = new HashMap<>();
  static final AtomicLong taken = new AtomicLong();
  static final CountDownLatch done = new CountDownLatch(1);
  static volatile long firstNanos;
  static long events;

  public static void main(String[] args) throws Exception {
    String prefix = args[1];
    Path folder = Path.of(args[3]);
    events = Long.parseLong(args[4]);
    for (String topic : TOPICS) {
      Schema schema = new Schema.Parser().parse(Path.of(args[2], topic + ".v1.avsc").toFile());
      schemas.put(prefix + "." + topic, schema);
    }
    var store =
        Stores.keyValueStoreBuilder(
            Stores.persistentKeyValueStore("state"), Serdes.String(), Serdes.String());
    String[] topics = schemas.keySet().toArray(String[]::new);
    Topology topology = new Topology();
    topology.addSource("events", new StringDeserializer(), new ByteArrayDeserializer(), topics);
    topology.addProcessor("fold", Fold::new, "events");
    topology.addStateStore(store.withLoggingDisabled(), "fold");

    Properties settings = new Properties();
    settings.put("bootstrap.servers", args[0]);
    settings.put("application.id", "bench-" + folder.getFileName());
    settings.put("state.dir", folder.toString());
    settings.put("num.stream.threads", 2);
    settings.put("commit.interval.ms", 3_600_000);
    settings.put("max.task.idle.ms", -1);
    settings.put("enable.metrics.push", false);
    try (KafkaStreams streams = new KafkaStreams(topology, settings)) {
      streams.setUncaughtExceptionHandler(
          error -> {
            error.printStackTrace();
            Runtime.getRuntime().halt(1);
            return null;
          });
      streams.start();
      done.await();
      System.out.println((System.nanoTime() - firstNanos) / 1e9);
      while (streams.state() != KafkaStreams.State.RUNNING) {
        Thread.sleep(10);
      }
      writeRows(streams, folder.resolve("rows.jsonl"));
    }
  }

  static void writeRows(KafkaStreams streams, Path path) throws IOException {
    var kind = QueryableStoreTypes.<String, String>keyValueStore();
    try (var entries = streams.store(StoreQueryParameters.fromNameAndType("state", kind)).all();
        var output = new PrintWriter(path.toFile())) {
      entries.forEachRemaining(
          entry -> {
            for (String row : entry.value.split("\n")) {
              output.println("[" + entry.key + "," + row + "]");
            }
          });
    }
  }

  static class Fold implements Processor<String, byte[], Void, Void> {
    final Map<String, DatumReader<GenericRecord>> readers = new HashMap<>();
    ProcessorContext<Void, Void> context;
    KeyValueStore<String, String> state;
    BinaryDecoder decoder;

    @Override
    @SuppressWarnings("unchecked")
    public void init(ProcessorContext<Void, Void> context) {
      this.context = context;
      state = context.getStateStore("state");
      GenericData model = new GenericData().setFastReaderEnabled(true);
      schemas.forEach((topic, schema) -> readers.put(topic, model.createDatumReader(schema)));
    }

    @Override
    public void process(Record<String, byte[]> record) {
      if (firstNanos == 0) {
        firstNanos = System.nanoTime();
      }
      byte[] bytes = record.value();
      int length = bytes.length - HEADER_BYTES;
      decoder = DecoderFactory.get().binaryDecoder(bytes, HEADER_BYTES, length, decoder);
      try {
        var reader = readers.get(context.recordMetadata().orElseThrow().topic());
        apply(record.key(), reader.read(null, decoder));
      } catch (IOException error) {
        throw new UncheckedIOException(error);
      }
      if (taken.incrementAndGet() == events) {
        done.countDown();
      }
    }

    void apply(String name, GenericRecord event) {
      String type = event.get("type").toString();
      switch (type) {
        case "resource.declared" ->
            state.put(json("resources", name), fields(event, "kind", "parent", "gpu_milli"));
        case "link.declared" -> {
          state.put(json("resources", name), json("link", null, null));
          state.put(json("links", name), fields(event, "from", "to", "medium"));
        }
        case "allocation.requested" ->
            state.put(json("owners", name), fields(event, "job", "tenant"));
        case "allocation.granted" -> {
          String owner = state.get(json("owners", name));
          List<String> rows = new ArrayList<>();
          for (Object claim : (List<?>) event.get("claims")) {
            rows.add(owner + "," + fields((GenericRecord) claim, "resource", "gpu_milli"));
          }
          state.put(json("allocations", name), String.join("\n", rows));
        }
        case "allocation.released" -> {
          state.put(json("owners", name), null);
          state.put(json("allocations", name), null);
        }
        case "fault.raised" -> state.put(json("faults", name), fields(event, "resource", "code"));
        case "fault.cleared" -> state.put(json("faults", name), null);
        case "job.progressed" ->
            state.put(json("steps", name, event.get("rank")), fields(event, "step"));
        case "metric.sampled" ->
            state.put(json("gauges", name, event.get("name")), fields(event, "value"));
        case "kv.read" -> addRead(json("reads", name), event);
        case "kv.cleared" -> clear(name);
        default -> {
          String cache = json("kv_blocks", name, event.get("tier")) + ",";
          for (Object block : (List<?>) event.get("blocks")) {
            change(cache + Long.toUnsignedString((Long) block), type.equals("kv.written"), event);
          }
        }
      }
    }

    void addRead(String key, GenericRecord event) {
      String old = state.get(key);
      String[] sums = (old == null ? "0,0" : old).split(",");
      long tokens = Long.parseLong(sums[0]) + (Long) event.get("tokens");
      state.put(key, json(tokens, Long.parseLong(sums[1]) + (Long) event.get("hit_tokens")));
    }

    void clear(String holder) {
      try (var held = state.prefixScan(json("kv_blocks", holder), new StringSerializer())) {
        held.forEachRemaining(entry -> state.put(entry.key, null));
      }
    }

    void change(String key, boolean isWrite, GenericRecord event) {
      if (event.get("version") != null) {
        state.put(key, "1," + fields(event, "version", "bytes"));
        return;
      }
      String old = state.get(key);
      String[] held = (old == null ? "0,null,null" : old).split(",");
      long copies = Long.parseLong(held[0]) + (isWrite ? 1 : -1);
      String bytes = isWrite ? fields(event, "bytes") : held[2];
      state.put(key, copies > 0 ? copies + "," + held[1] + "," + bytes : null);
    }
  }

  static String fields(GenericRecord record, String... names) {
    Object[] values = new Object[names.length];
    for (int index = 0; index < names.length; index++) {
      values[index] = record.get(names[index]);
    }
    return json(values);
  }

  /** The workload's names need no escaping. */
  static String json(Object... values) {
    StringBuilder text = new StringBuilder();
    for (Object value : values) {
      String quote = value instanceof CharSequence ? "\"" : "";
      text.append(text.isEmpty() ? "" : ",").append(quote).append(value).append(quote);
    }
    return text.toString();
  }
}
