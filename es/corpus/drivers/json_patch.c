/* Changes a JSON document at random, finds the patch between the two, and applies it. */
#include <cJSON_Utils.h>
#include <stdlib.h>
#include <string.h>

#include "driver.h"

static const char document[] =
    "{\"b\":[1,-2.5e3,true,null,{\"c/~\":\"\\u00e9\\ud83d\\ude00\\n\"}], \"a\":{\"x\":7,\"y\":[]}}";

void exercise(void) {
  for (int i = 0; i < 20; i++) {
    char text[sizeof document];
    memcpy(text, document, sizeof text);
    unsigned at = draw(sizeof text - 1);
    text[at] = "0123abc ,"[draw(9)];
    cJSON_Minify(text);
    cJSON *from = cJSON_Parse(document), *to = cJSON_Parse(text);
    require(from != NULL);
    if (to) {
      cJSON *patches = cJSONUtils_GeneratePatchesCaseSensitive(from, to);
      note(cJSONUtils_ApplyPatchesCaseSensitive(from, patches));
      note(cJSON_Compare(from, to, 1));
      char *printed = cJSON_Print(patches);
      note_bytes(printed, strlen(printed));
      free(printed);
      cJSON_Delete(patches);
    }
    cJSON_Delete(from);
    cJSON_Delete(to);
  }
}
