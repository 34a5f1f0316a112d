/* Reformats a JSON document that arrives in pieces, whole and with characters changed. */
#include <string.h>
#include <yajl_gen.h>
#include <yajl_parse.h>

#include "driver.h"

typedef const unsigned char *Text;

static const char document[] = "/* note */ {\"b\":[1,-2.5e3,true,false,null,"
                               "{\"c\":\"\\u00e9\\ud83d\\ude00\\n\xc3\xa9\"}], \"a\":{\"y\":[]}}";

static int null(void *out) { return !yajl_gen_null(out); }
static int boolean(void *out, int value) { return !yajl_gen_bool(out, value); }
static int integer(void *out, long long value) { return !yajl_gen_integer(out, value); }
static int real(void *out, double value) { return !yajl_gen_double(out, value); }
static int string(void *out, Text text, size_t size) { return !yajl_gen_string(out, text, size); }
static int open_map(void *out) { return !yajl_gen_map_open(out); }
static int close_map(void *out) { return !yajl_gen_map_close(out); }
static int open_array(void *out) { return !yajl_gen_array_open(out); }
static int close_array(void *out) { return !yajl_gen_array_close(out); }

static const yajl_callbacks callbacks = {
    null, boolean, integer, real, NULL, string, open_map, string, close_map, open_array, close_array,
};

void exercise(void) {
  unsigned char text[sizeof document];
  memcpy(text, document, sizeof text);
  for (int damaged = 0; damaged < 8; damaged++) {
    yajl_gen out = yajl_gen_alloc(NULL);
    yajl_gen_config(out, yajl_gen_beautify, draw(2));
    yajl_handle parser = yajl_alloc(&callbacks, NULL, out);
    yajl_config(parser, yajl_allow_comments, 1);
    size_t cut = draw(sizeof text - 1), size;
    int failed = yajl_parse(parser, text, cut) ||
                 yajl_parse(parser, text + cut, sizeof text - 1 - cut) || yajl_complete_parse(parser);
    require(damaged || !failed);
    if (failed) {
      unsigned char *message = yajl_get_error(parser, 1, text, sizeof text - 1);
      note_bytes(message, strlen((char *)message));
      yajl_free_error(parser, message);
    }
    Text printed;
    yajl_gen_get_buf(out, &printed, &size);
    note_bytes(printed, size);
    yajl_free(parser);
    yajl_gen_free(out);
    text[cut] = document[draw(sizeof text - 1)];
  }
}
