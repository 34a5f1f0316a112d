#include "sheet.h"

namespace {

std::string quoted_if_needed(const std::string& field) {
  if (field.find_first_of(",\"\n") == std::string::npos) return field;
  std::string quoted;
  for (char c : field) quoted.append(c == '"' ? 2 : 1, c);
  return '"' + quoted + '"';
}

std::string joined(const std::vector<std::string>& fields, const std::string& separator) {
  std::string line;
  for (const std::string& field : fields) line += &field == &fields[0] ? field : separator + field;
  return line + "\n";
}

}  // namespace

Table read_csv(std::string_view text) {
  Table table;
  std::vector<std::string> row(1);
  bool in_quotes = false;
  char previous = 0;
  for (char c : text) {
    if (c == '"') {
      in_quotes = !in_quotes;
      if (in_quotes && previous == '"') row.back() += c;
    } else if (in_quotes || (c != ',' && c != '\n')) {
      row.back() += c;
    } else if (c == ',') {
      row.emplace_back();
    } else {
      table.push_back(std::exchange(row, std::vector<std::string>(1)));
    }
    previous = c;
  }
  if (row.size() > 1 || !row.front().empty()) table.push_back(std::move(row));
  return table;
}

std::string write_csv(const Table& table) {
  std::string text;
  for (std::vector<std::string> row : table) {
    for (std::string& field : row) field = quoted_if_needed(field);
    text += joined(row, ",");
  }
  return text;
}

std::string aligned(const Table& table) {
  std::vector<size_t> widths;
  for (const auto& row : table) {
    widths.resize(std::max(widths.size(), row.size()));
    for (size_t i = 0; i < row.size(); ++i) widths[i] = std::max(widths[i], row[i].size());
  }
  std::string text;
  for (std::vector<std::string> row : table) {
    for (size_t i = 0; i < row.size(); ++i)
      row[i].insert(i == 0 ? row[i].size() : 0, widths[i] - row[i].size(), ' ');
    text += joined(row, "  ");
  }
  return text;
}
