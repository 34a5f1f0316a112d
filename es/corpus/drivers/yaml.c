/* Parses a document that uses most of YAML, whole and then with one character changed. */
#include <string.h>
#include <yaml.h>

#include "driver.h"

static const char document[] =
    "%YAML 1.1\n%TAG !e! tag:e%41,2000:\n--- !e!m\na: &x [1, {b: 'c''d'}, \"\\u00e9\\n\"]\n"
    "? k\n: *x # note\nl:\n- |+\n  one\n  two\n- >2-\n   three\n\n  four\n- p\n  q\n...\n";

void exercise(void) {
  unsigned char text[sizeof document];
  memcpy(text, document, sizeof text);
  for (int damaged = 0; damaged < 8; damaged++) {
    yaml_parser_t parser;
    yaml_event_t event;
    require(yaml_parser_initialize(&parser));
    yaml_parser_set_input_string(&parser, text, sizeof text - 1);
    while (yaml_parser_parse(&parser, &event) && event.type) {
      note(event.type);
      note(event.end_mark.index);
      if (event.type == YAML_SCALAR_EVENT)
        note_bytes(event.data.scalar.value, event.data.scalar.length);
      yaml_event_delete(&event);
    }
    require(damaged || !parser.error);
    if (parser.error) note_bytes(parser.problem, strlen(parser.problem));
    yaml_parser_delete(&parser);
    unsigned at = draw(sizeof text - 1);
    text[at] = document[draw(sizeof text - 1)];
  }
}
