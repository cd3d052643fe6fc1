import java.time.Duration;
import java.util.ArrayList;
import java.util.HashMap;
import java.util.List;
import java.util.Map;
import java.util.Objects;
import java.util.Set;
import java.util.concurrent.ExecutionException;
import java.util.concurrent.Future;
import org.apache.kafka.clients.admin.Admin;
import org.apache.kafka.clients.admin.ListConsumerGroupsOptions;
import org.apache.kafka.clients.admin.NewTopic;
import org.apache.kafka.clients.admin.OffsetSpec;
import org.apache.kafka.clients.consumer.KafkaConsumer;
import org.apache.kafka.clients.producer.KafkaProducer;
import org.apache.kafka.clients.producer.ProducerRecord;
import org.apache.kafka.common.ConsumerGroupState;
import org.apache.kafka.common.TopicCollection;
import org.apache.kafka.common.TopicPartition;
import org.apache.kafka.common.config.ConfigResource;
import org.apache.kafka.common.errors.ProducerFencedException;
import org.apache.kafka.common.serialization.StringDeserializer;
import org.apache.kafka.common.serialization.StringSerializer;

/** Kafka's Java client against one server: {@code java Checks CHECK NAME=VALUE...}. */
public final class Checks {
    private static final String TOPIC = "orders";
    private static final TopicPartition PARTITION = new TopicPartition(TOPIC, 0);

    private final Map<String, Object> settings = new HashMap<>();

    public static void main(String[] arguments) throws Exception {
        var checks = new Checks();
        for (String setting : List.of(arguments).subList(1, arguments.length)) {
            String[] parts = setting.split("=", 2);
            checks.settings.put(parts[0], parts[1]);
        }
        switch (arguments[0]) {
            case "codecs" -> checks.codecs();
            case "transactions" -> checks.transactions();
            case "admin" -> checks.admin();
            case "burst" -> checks.burst();
            default -> throw new IllegalArgumentException(arguments[0]);
        }
    }

    private static void expect(Object found, Object expected) {
        if (!Objects.equals(found, expected)) {
            throw new AssertionError("expected " + expected + ", found " + found);
        }
    }

    private Map<String, Object> with(Map<String, Object> more) {
        var all = new HashMap<>(settings);
        all.putAll(more);
        return all;
    }

    private KafkaProducer<String, String> producer(Map<String, Object> more) {
        return new KafkaProducer<>(with(more), new StringSerializer(), new StringSerializer());
    }

    /** Reads as a member of a group up to the end of what is committed, and commits that. */
    private List<String> readAll() {
        var more = Map.<String, Object>of(
                "group.id", "billing", "auto.offset.reset", "earliest", "isolation.level", "read_committed");
        try (var consumer = new KafkaConsumer<>(with(more), new StringDeserializer(), new StringDeserializer())) {
            var values = new ArrayList<String>();
            long end = consumer.endOffsets(Set.of(PARTITION)).get(PARTITION);
            consumer.subscribe(Set.of(TOPIC));
            while (consumer.assignment().isEmpty() || consumer.position(PARTITION) < end) {
                consumer.poll(Duration.ofMillis(50)).forEach(it -> values.add(it.value()));
            }
            consumer.commitSync();
            return values;
        }
    }

    private void codecs() throws Exception {
        var sent = new ArrayList<String>();
        for (String codec : List.of("none", "gzip", "snappy", "lz4", "zstd")) {
            try (var producer = producer(Map.of("compression.type", codec, "linger.ms", 50))) {
                for (int number = 0; number < 2000; number++) {
                    sent.add(codec + " " + number);
                    producer.send(new ProducerRecord<>(TOPIC, sent.get(sent.size() - 1)));
                }
            }
        }
        expect(readAll(), sent);
    }

    private void transactions() throws Exception {
        var id = Map.<String, Object>of("transactional.id", "transfer");
        try (var old = producer(id); var successor = producer(id)) {
            old.initTransactions();
            old.beginTransaction();
            old.send(new ProducerRecord<>(TOPIC, "fenced")).get();
            successor.initTransactions();
            try {
                old.commitTransaction();
                throw new AssertionError("the old producer has committed");
            } catch (ProducerFencedException expected) {
                for (String value : List.of("committed", "aborted")) {
                    successor.beginTransaction();
                    successor.send(new ProducerRecord<>(TOPIC, value)).get();
                    Runnable end = value.equals("committed") ? successor::commitTransaction : successor::abortTransaction;
                    end.run();
                }
            }
        }
        expect(readAll(), List.of("committed"));
    }

    private void admin() throws Exception {
        try (var admin = Admin.create(settings); var producer = producer(Map.of())) {
            var topic = new NewTopic(TOPIC, 1, (short) 1).configs(Map.of("cleanup.policy", "compact"));
            var created = admin.createTopics(Set.of(topic));
            expect(created.config(TOPIC).get().get("cleanup.policy").value(), "compact");
            var ids = TopicCollection.ofTopicIds(Set.of(created.topicId(TOPIC).get()));
            expect(admin.describeTopics(ids).allTopicIds().get().values().iterator().next().name(), TOPIC);
            producer.send(new ProducerRecord<>(TOPIC, 0, 1234L, "key", "value")).get();
            expect(readAll(), List.of("value"));

            expect(admin.describeCluster().nodes().get().size(), 1);
            var broker = new ConfigResource(ConfigResource.Type.BROKER, "1");
            expect(admin.describeConfigs(Set.of(broker)).all().get().get(broker).get("num.partitions").value(), "1");
            var directory = admin.describeLogDirs(Set.of(1)).allDescriptions().get().get(1).values().iterator().next();
            expect(directory.replicaInfos().keySet(), Set.of(PARTITION));
            var latest = admin.listOffsets(Map.of(PARTITION, OffsetSpec.maxTimestamp())).partitionResult(PARTITION);
            expect(latest.get().timestamp(), 1234L);

            var empty = new ListConsumerGroupsOptions().inStates(Set.of(ConsumerGroupState.EMPTY));
            expect(admin.listConsumerGroups(empty).all().get().iterator().next().groupId(), "billing");
            admin.deleteConsumerGroupOffsets("billing", Set.of(PARTITION)).all().get();
            expect(admin.listConsumerGroups().all().get().size(), 0);
            admin.deleteTopics(ids).all().get();
            expect(admin.listTopics().names().get(), Set.of());
        }
    }

    /** Sends one batch of 400 small records, and prints what becomes of it. */
    private void burst() throws Exception {
        try (var producer = producer(Map.of("linger.ms", 10_000))) {
            Future<?> last = null;
            for (int number = 0; number < 400; number++) {
                last = producer.send(new ProducerRecord<>(TOPIC, "a"));
            }
            producer.flush();
            last.get();
            System.out.println("stored");
        } catch (ExecutionException error) {
            System.out.println(error.getCause().getClass().getSimpleName());
        }
    }
}
