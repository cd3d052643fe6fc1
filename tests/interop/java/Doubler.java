import java.time.Duration;
import java.util.HashMap;
import java.util.Map;
import java.util.Set;
import org.apache.kafka.clients.consumer.KafkaConsumer;
import org.apache.kafka.clients.consumer.OffsetAndMetadata;
import org.apache.kafka.clients.producer.KafkaProducer;
import org.apache.kafka.clients.producer.ProducerRecord;
import org.apache.kafka.common.TopicPartition;
import org.apache.kafka.common.serialization.StringDeserializer;
import org.apache.kafka.common.serialization.StringSerializer;

/**
 * A read-process-write loop: {@code java Doubler ADDRESSES INPUT OUTPUT ID}. It ends on any error, and
 * is then to be started again.
 */
public final class Doubler {
    private Doubler() {}

    public static void main(String[] arguments) {
        String input = arguments[1];
        var reading = Map.<String, Object>of(
                "bootstrap.servers", arguments[0],
                "group.id", input,
                "auto.offset.reset", "earliest",
                "enable.auto.commit", false,
                "isolation.level", "read_committed",
                "max.poll.records", 20,
                "session.timeout.ms", 3000,
                "heartbeat.interval.ms", 300);
        var writing = Map.<String, Object>of("bootstrap.servers", arguments[0], "transactional.id", arguments[3]);
        var consumer = new KafkaConsumer<>(reading, new StringDeserializer(), new StringDeserializer());
        var producer = new KafkaProducer<>(writing, new StringSerializer(), new StringSerializer());
        producer.initTransactions();
        consumer.subscribe(Set.of(input));
        while (true) {
            var records = consumer.poll(Duration.ofMillis(100));
            if (records.isEmpty()) {
                continue;
            }
            var offsets = new HashMap<TopicPartition, OffsetAndMetadata>();
            producer.beginTransaction();
            for (var record : records) {
                String doubled = String.valueOf(2 * Integer.parseInt(record.value()));
                producer.send(new ProducerRecord<>(arguments[2], doubled, doubled));
                offsets.put(new TopicPartition(input, record.partition()), new OffsetAndMetadata(record.offset() + 1));
            }
            producer.sendOffsetsToTransaction(offsets, consumer.groupMetadata());
            producer.commitTransaction();
        }
    }
}
