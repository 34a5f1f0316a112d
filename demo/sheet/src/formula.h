// Formulas such as SUM(B2:B9) * 1.2: their tokens, their trees and their values.
#pragma once

#include <functional>
#include <memory>

#include "value.h"

struct Token {
  enum class Kind { Literal, Name, Symbol, End } kind;
  std::string spelling;
  Value value;
};

struct Formula {
  enum class Kind { Literal, Cells, Call } kind = Kind::Literal;
  Value value;
  std::vector<Address> cells;
  std::string function;  // Operators are functions too.
  std::vector<std::unique_ptr<Formula>> arguments;
};

using CellReader = std::function<Value(Address)>;

std::vector<Token> tokenize(std::string_view text);
std::unique_ptr<Formula> parse_formula(std::string_view text);  // Null if it is malformed.
Value evaluate(const Formula& formula, const CellReader& read);
