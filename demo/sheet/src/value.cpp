#include "value.h"

#include <cstdio>
#include <cstdlib>

std::optional<Address> Address::parse(std::string_view name) {
  if (name.size() < 2 || name.size() > 4 || name.front() < 'A' || name.front() > 'Z') return {};
  int row = 0;
  for (char digit : name.substr(1)) {
    if (digit < '0' || digit > '9') return {};
    row = 10 * row + (digit - '0');
  }
  if (row == 0) return {};
  return Address{row - 1, name.front() - 'A'};
}

std::string Address::name() const {
  return std::string(1, static_cast<char>('A' + column)) + std::to_string(row + 1);
}

std::vector<Address> cells_between(Address first, Address last) {
  if (last.row < first.row) std::swap(first.row, last.row);
  if (last.column < first.column) std::swap(first.column, last.column);
  std::vector<Address> cells;
  for (int row = first.row; row <= last.row; ++row)
    for (int column = first.column; column <= last.column; ++column) cells.push_back({row, column});
  return cells;
}

Value Value::from_input(const std::string& input) {
  if (input.empty()) return Value();
  char* end = nullptr;
  double amount = std::strtod(input.c_str(), &end);
  return *end ? text(input) : number(amount);
}

std::string Value::shown() const {
  if (!is(Kind::Number)) return words_;
  char digits[32];
  std::snprintf(digits, sizeof digits, "%.10g", amount_);
  return digits;
}
