// The commands that the logger answers, each with one line of JSON.
#include <string.h>

#include "logger.h"

enum { MAX_WORDS = 5 };

// A handler returns null, or what is wrong with its words.
typedef const char *Handler(Logger *logger, char **words, Text *reply);

typedef struct {
  int channel;
  Summary summary;
} Query;

static const char *const filter_names[] = {"none", "median", "smooth"};
static const char *const level_names[] = {"normal", "low", "high"};

void logger_reset(Logger *logger) {
  for (int i = 0; i < CHANNELS; ++i) channel_reset(&logger->channels[i]);
  flash_format(&logger->flash);
  logger->period = 60;
}

void logger_sample(Logger *logger, const int32_t raw[CHANNELS]) {
  Sample sample = {.time = logger->now += logger->period};
  for (int i = 0; i < CHANNELS; ++i) sample.values[i] = channel_update(&logger->channels[i], raw[i]);
  flash_append(&logger->flash, &sample);
}

static Channel *channel_named(Logger *logger, const char *word) {
  int32_t number;
  bool known = parse_fixed(word, 0, &number) && number >= 0 && number < CHANNELS;
  return known ? &logger->channels[number] : NULL;
}

static const char *set_clock(Logger *logger, char **words, Text *reply) {
  uint32_t now;
  int32_t period;
  if (!parse_time(words[0], &now)) return "bad time";
  if (!parse_fixed(words[1], 0, &period) || period <= 0) return "bad period";
  logger->now = now;
  logger->period = period;
  text_format(reply, "%q:%u", "period", logger->period);
  return NULL;
}

static const char *calibrate(Logger *logger, char **words, Text *reply) {
  Channel *channel = channel_named(logger, words[0]);
  int32_t gain, offset;
  if (!channel) return "no such channel";
  if (!parse_fixed(words[1], 2, &gain) || !parse_fixed(words[2], 2, &offset)) return "bad number";
  channel->gain = gain;
  channel->offset = offset;
  text_format(reply, "%q:%f,%q:%f", "gain", gain, "offset", offset);
  return NULL;
}

static const char *set_alarm(Logger *logger, char **words, Text *reply) {
  Channel *channel = channel_named(logger, words[0]);
  int32_t low, high;
  if (!channel) return "no such channel";
  if (!parse_fixed(words[1], 2, &low) || !parse_fixed(words[2], 2, &high)) return "bad number";
  if (low >= high) return "empty range";
  channel->low = low;
  channel->high = high;
  text_format(reply, "%q:%f,%q:%f", "low", low, "high", high);
  return NULL;
}

static const char *set_filter(Logger *logger, char **words, Text *reply) {
  Channel *channel = channel_named(logger, words[0]);
  if (!channel) return "no such channel";
  for (Filter filter = FILTER_NONE; filter <= FILTER_SMOOTH; ++filter) {
    if (strcmp(words[1], filter_names[filter])) continue;
    channel->filter = filter;
    text_format(reply, "%q:%q", "filter", filter_names[filter]);
    return NULL;
  }
  return "no such filter";
}

static const char *status(Logger *logger, char **words, Text *reply) {
  Channel *channel = channel_named(logger, words[0]);
  if (!channel) return "no such channel";
  text_format(reply, "%q:\"", "time");
  text_time(reply, logger->now);
  text_format(reply, "\",%q:%q,%q:%u,%q:%u", "level", level_names[channel->level], "alarms",
              channel->alarms, "erases", logger->flash.erases);
  return NULL;
}

static void add_to_query(const Sample *sample, void *context) {
  Query *query = context;
  summary_add(&query->summary, sample->values[query->channel]);
}

static const char *summarize(Logger *logger, char **words, Text *reply) {
  Channel *channel = channel_named(logger, words[0]);
  uint32_t from, to;
  if (!channel) return "no such channel";
  if (!parse_time(words[1], &from) || !parse_time(words[2], &to)) return "bad time";
  Query query = {.channel = (int)(channel - logger->channels)};
  if (flash_visit(&logger->flash, from, to, add_to_query, &query)) return "damaged flash";
  const Summary *all = &query.summary;
  if (!all->count) return "no samples";
  text_format(reply, "%q:%u,%q:%f,%q:%f,%q:%f,%q:%f", "count", all->count, "least", all->least,
              "most", all->most, "mean", (int32_t)(all->sum / all->count), "deviation",
              summary_deviation(all));
  return NULL;
}

static void add_to_list(const Sample *sample, void *context) {
  Text *reply = context;
  text_format(reply, reply->bytes[reply->length - 1] == '[' ? "[" : ",[");
  for (int i = 0; i < CHANNELS; ++i) text_format(reply, i ? ",%f" : "%f", sample->values[i]);
  text_format(reply, "]");
}

static const char *dump(Logger *logger, char **words, Text *reply) {
  uint32_t from, to;
  if (!parse_time(words[0], &from) || !parse_time(words[1], &to)) return "bad time";
  text_format(reply, "%q:[", "samples");
  if (flash_visit(&logger->flash, from, to, add_to_list, reply)) return "damaged flash";
  text_format(reply, "]");
  return NULL;
}

static const struct {
  const char *name;
  int words;
  Handler *handle;
} commands[] = {
    {"clock", 2, set_clock}, {"calibrate", 3, calibrate}, {"alarm", 3, set_alarm},
    {"filter", 2, set_filter}, {"status", 1, status},     {"summary", 3, summarize},
    {"dump", 2, dump},
};

static int split(char *line, char **words) {
  int count = 0;
  while (count < MAX_WORDS) {
    while (*line == ' ') *line++ = 0;
    if (!*line) break;
    words[count++] = line;
    while (*line && *line != ' ') ++line;
  }
  return count;
}

void logger_command(Logger *logger, char *line, Text *reply) {
  char *words[MAX_WORDS];
  int count = split(line, words);
  const char *fault = "no such command";
  text_clear(reply);
  text_format(reply, "{");
  for (size_t i = 0; count && i < sizeof commands / sizeof *commands; ++i) {
    if (strcmp(words[0], commands[i].name)) continue;
    bool complete = count == 1 + commands[i].words;
    fault = complete ? commands[i].handle(logger, words + 1, reply) : "wrong number of words";
  }
  if (fault) {
    text_clear(reply);
    text_format(reply, "{%q:%q", "error", fault);
  }
  text_format(reply, "}");
}
