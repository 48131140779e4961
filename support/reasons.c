#include "support/reasons.h"

static const struct {
    const char *topic, *sentence;
} reasons[] = {
#define X(name, topic, sentence) {topic, sentence},
    REASONS(X)
#undef X
};

const char *reason_topic(reason r) {
    return reasons[r].topic;
}

const char *reason_sentence(reason r) {
    return reasons[r].sentence;
}
