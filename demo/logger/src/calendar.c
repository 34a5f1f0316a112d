// Times are seconds since the start of the year 2000.
#include "logger.h"

enum { FIRST_YEAR = 2000, LAST_YEAR = 2099, DAY = 24 * 60 * 60 };

static bool is_leap(int year) { return year % 4 == 0 && (year % 100 != 0 || year % 400 == 0); }

static unsigned days_in_year(int year) { return 365 + is_leap(year); }

static unsigned days_in_month(int year, int month) {
  if (month == 2) return 28 + is_leap(year);
  return month == 4 || month == 6 || month == 9 || month == 11 ? 30 : 31;
}

Date date_of(uint32_t seconds) {
  Date date = {FIRST_YEAR, 1, 1, seconds % DAY / 3600, seconds % 3600 / 60, seconds % 60};
  unsigned days = seconds / DAY;
  while (days >= days_in_year(date.year)) days -= days_in_year(date.year++);
  while (days >= days_in_month(date.year, date.month)) days -= days_in_month(date.year, date.month++);
  date.day += days;
  return date;
}

static bool field(const char **at, int digits, char after, int least, int most, int *value) {
  for (*value = 0; digits--; ++*at) {
    if (**at < '0' || **at > '9') return false;
    *value = 10 * *value + (**at - '0');
  }
  return *(*at)++ == after && *value >= least && *value <= most;
}

bool parse_time(const char *word, uint32_t *seconds) {
  Date date;
  if (!field(&word, 4, '-', FIRST_YEAR, LAST_YEAR, &date.year) ||
      !field(&word, 2, '-', 1, 12, &date.month) ||
      !field(&word, 2, 'T', 1, days_in_month(date.year, date.month), &date.day) ||
      !field(&word, 2, ':', 0, 23, &date.hour) || !field(&word, 2, ':', 0, 59, &date.minute) ||
      !field(&word, 2, 0, 0, 59, &date.second))
    return false;
  uint32_t days = date.day - 1;
  for (int year = FIRST_YEAR; year < date.year; ++year) days += days_in_year(year);
  for (int month = 1; month < date.month; ++month) days += days_in_month(date.year, month);
  *seconds = days * DAY + 3600 * date.hour + 60 * date.minute + date.second;
  return true;
}

void text_time(Text *text, uint32_t seconds) {
  Date date = date_of(seconds);
  text_format(text, "%4u-%2u-%2uT%2u:%2u:%2u", date.year, date.month, date.day, date.hour,
              date.minute, date.second);
}
