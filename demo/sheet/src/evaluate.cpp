#include <algorithm>
#include <numeric>

#include "formula.h"

namespace {

using Values = std::vector<Value>;

Value arithmetic(char symbol, const Value& left, const Value& right) {
  if (symbol == '&') return Value::text(left.shown() + right.shown());
  if (symbol == '=') return Value::number(left.shown() == right.shown());
  if (!left.is_numeric() || !right.is_numeric()) return Value::error("VALUE");
  double a = left.amount(), b = right.amount();
  switch (symbol) {
    case '+': return Value::number(a + b);
    case '-': return Value::number(a - b);
    case '*': return Value::number(a * b);
    case '/': return b == 0 ? Value::error("DIV/0") : Value::number(a / b);
    case '<': return Value::number(a < b);
    case '>': return Value::number(a > b);
    default: return Value::error("NAME");
  }
}

Value statistic(const std::string& name, const Values& values) {
  std::vector<double> sorted;
  for (const Value& value : values)
    if (value.is(Value::Kind::Number))
      sorted.insert(std::upper_bound(sorted.begin(), sorted.end(), value.amount()), value.amount());
  double total = std::accumulate(sorted.begin(), sorted.end(), 0.0);
  size_t count = sorted.size();
  if (name == "SUM") return Value::number(total);
  if (name == "COUNT") return Value::number(count);
  if (sorted.empty()) return Value::error("N/A");
  if (name == "MIN") return Value::number(sorted.front());
  if (name == "MAX") return Value::number(sorted.back());
  if (name == "AVERAGE") return Value::number(total / count);
  if (name == "MEDIAN") return Value::number((sorted[(count - 1) / 2] + sorted[count / 2]) / 2);
  return Value::error("NAME");
}

Values arguments_of(const Formula& call, const CellReader& read) {
  Values values;
  for (const auto& argument : call.arguments) {
    if (argument->kind != Formula::Kind::Cells) values.push_back(evaluate(*argument, read));
    for (Address cell : argument->cells) values.push_back(read(cell));
  }
  return values;
}

}  // namespace

Value evaluate(const Formula& formula, const CellReader& read) {
  if (formula.kind == Formula::Kind::Literal) return formula.value;
  if (formula.kind == Formula::Kind::Cells)
    return formula.cells.size() == 1 ? read(formula.cells.front()) : Value::error("RANGE");
  if (formula.function == "IF" && formula.arguments.size() == 3) {
    Value test = evaluate(*formula.arguments[0], read);
    if (test.is(Value::Kind::Error)) return test;
    return evaluate(*formula.arguments[test.amount() != 0 ? 1 : 2], read);
  }
  Values values = arguments_of(formula, read);
  for (const Value& value : values)
    if (value.is(Value::Kind::Error)) return value;
  if (formula.function.size() > 1) return statistic(formula.function, values);
  if (values.size() != 2) return Value::error("RANGE");
  return arithmetic(formula.function.front(), values[0], values[1]);
}
