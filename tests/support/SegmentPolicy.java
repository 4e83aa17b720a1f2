import java.util.Map;
import org.apache.kafka.common.errors.PolicyViolationException;
import org.apache.kafka.server.policy.CreateTopicPolicy;

/** Refuses segments under 50 MiB, as Confluent Cloud does. */
public class SegmentPolicy implements CreateTopicPolicy {
    public void validate(RequestMetadata request) {
        String bytes = request.configs().get("segment.bytes");
        if (bytes != null && Long.parseLong(bytes) < 52428800 && !request.topic().startsWith("__")) {
            throw new PolicyViolationException("segment.bytes must be at least 52428800");
        }
    }

    public void configure(Map<String, ?> configs) {}

    public void close() {}
}
