// One sensor: its calibration, its filter and its alarm.
#include "logger.h"

void channel_reset(Channel *channel) {
  *channel = (Channel){.gain = 100, .low = INT32_MIN / 2, .high = INT32_MAX / 2, .hysteresis = 50};
}

static int32_t median(const Channel *channel) {
  int32_t sorted[WINDOW];
  unsigned count = channel->readings < WINDOW ? channel->readings : WINDOW;
  for (unsigned i = 0; i < count; ++i) {
    unsigned at = i;
    for (; at && sorted[at - 1] > channel->recent[i]; --at) sorted[at] = sorted[at - 1];
    sorted[at] = channel->recent[i];
  }
  return sorted[count / 2];
}

static Level next_level(const Channel *channel, int32_t value) {
  if (value > channel->high) return LEVEL_HIGH;
  if (value < channel->low) return LEVEL_LOW;
  if (channel->level == LEVEL_HIGH && value > channel->high - channel->hysteresis) return LEVEL_HIGH;
  if (channel->level == LEVEL_LOW && value < channel->low + channel->hysteresis) return LEVEL_LOW;
  return LEVEL_NORMAL;
}

int32_t channel_update(Channel *channel, int32_t raw) {
  int32_t value = (int32_t)((int64_t)raw * channel->gain / 100) + channel->offset;
  channel->smoothed += channel->readings ? (value - channel->smoothed) / 4 : value;
  channel->recent[channel->readings++ % WINDOW] = value;
  switch (channel->filter) {
    case FILTER_MEDIAN: value = median(channel); break;
    case FILTER_SMOOTH: value = channel->smoothed; break;
    case FILTER_NONE: break;
  }
  Level level = next_level(channel, value);
  channel->alarms += level != LEVEL_NORMAL && level != channel->level;
  channel->level = level;
  return value;
}

void summary_add(Summary *summary, int32_t value) {
  if (!summary->count || value < summary->least) summary->least = value;
  if (!summary->count || value > summary->most) summary->most = value;
  summary->count += 1;
  summary->sum += value;
  summary->squares += (int64_t)value * value;
}

int32_t summary_deviation(const Summary *summary) {
  int64_t mean = summary->sum / summary->count;
  int64_t variance = summary->squares / summary->count - mean * mean, root = 0;
  for (int64_t bit = 1 << 30; bit; bit >>= 1)
    if ((root + bit) * (root + bit) <= variance) root += bit;
  return (int32_t)root;
}
