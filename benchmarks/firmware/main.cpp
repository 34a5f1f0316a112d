// A device that reads its settings as JSON, changes one, and sends them back.
#include <json/json.h>

#include <cstring>
#include <memory>

extern "C" const char* receive();
extern "C" void send(const char*);

extern "C" void reset() {
  const char* text = receive();
  Json::Value settings;
  Json::String errors;
  std::unique_ptr<Json::CharReader> reader(Json::CharReaderBuilder().newCharReader());
  if (!reader->parse(text, text + std::strlen(text), &settings, &errors)) return send(errors.c_str());
  settings["boots"] = settings.get("boots", 0).asInt() + 1;
  send(Json::writeString(Json::StreamWriterBuilder(), settings).c_str());
}
