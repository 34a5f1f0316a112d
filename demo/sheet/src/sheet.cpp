#include "sheet.h"

Sheet::Sheet(const Table& inputs) {
  int row = 0;
  for (const auto& line : inputs) {
    int column = 0;
    for (const std::string& input : line) enter({row, column++}, input);
    ++row;
  }
}

void Sheet::enter(Address address, const std::string& input) {
  extent_.row = std::max(extent_.row, address.row + 1);
  extent_.column = std::max(extent_.column, address.column + 1);
  bool is_formula = !input.empty() && input.front() == '=';
  Cell& cell = cells_[address];
  cell.formula = is_formula ? parse_formula(input.substr(1)) : nullptr;
  forget(address);
  if (!cell.formula) cell.value = is_formula ? Value::error("SYNTAX") : Value::from_input(input);
}

void Sheet::forget(Address address) {
  Cell& cell = cells_[address];
  if (cell.formula) cell.value.reset();
  for (Address reader : std::exchange(cell.readers, {})) forget(reader);
}

Value Sheet::value(Address address) {
  Cell& cell = cells_[address];
  if (cell.value || !cell.formula) return cell.value.value_or(Value());
  if (cell.calculating) return Value::error("CYCLE " + address.name());
  cell.calculating = true;
  cell.value = evaluate(*cell.formula, [&](Address other) {
    cells_[other].readers.insert(address);
    return value(other);
  });
  cell.calculating = false;
  return *cell.value;
}

Table Sheet::shown() {
  Table table(extent_.row);
  if (!table.empty())
    for (Address address : cells_between({0, 0}, {extent_.row - 1, extent_.column - 1}))
      table[address.row].push_back(value(address).shown());
  return table;
}
