import java.util.Map;
import org.apache.kafka.common.errors.PolicyViolationException;
import org.apache.kafka.server.policy.AlterConfigPolicy;
import org.apache.kafka.server.policy.CreateTopicPolicy;

/** Refuses what managed clusters refuse. A word in a topic's name says which rules apply. */
public class ManagedPolicy implements CreateTopicPolicy, AlterConfigPolicy {
    public void validate(CreateTopicPolicy.RequestMetadata request) {
        check(request.topic(), request.configs());
        if (request.topic().contains("serverless")) {
            refuseIf(request.configs().keySet().stream().anyMatch(key -> key.startsWith("segment")),
                "Segments cannot be configured");
        }
    }

    public void validate(AlterConfigPolicy.RequestMetadata request) {
        check(request.resource().name(), request.configs());
    }

    private void check(String topic, Map<String, String> configs) {
        if (topic.contains("cloud")) {
            refuseIf(configs.containsKey("min.cleanable.dirty.ratio"),
                "min.cleanable.dirty.ratio is not editable");
            refuseIf(Long.parseLong(configs.getOrDefault("segment.bytes", "52428800")) < 52428800,
                "segment.bytes is lower than the minimum allowed value of 52428800");
        }
        refuseIf(topic.contains("audited") && !configs.containsKey("retention.ms"),
            "retention.ms is required");
    }

    private void refuseIf(boolean condition, String reason) {
        if (condition) {
            throw new PolicyViolationException(reason);
        }
    }

    public void configure(Map<String, ?> configs) {}

    public void close() {}
}
