// What a cell can hold, and where a cell lies.
#pragma once

#include <optional>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

struct Address {
  int row = 0, column = 0;

  static std::optional<Address> parse(std::string_view name);
  std::string name() const;
  bool operator<(const Address& other) const {
    return std::pair(row, column) < std::pair(other.row, other.column);
  }
};

// The cells of the rectangle with these two corners, row by row.
std::vector<Address> cells_between(Address first, Address last);

class Value {
 public:
  enum class Kind { Empty, Number, Text, Error };

  Value() = default;
  static Value number(double amount) { return Value(Kind::Number, amount, {}); }
  static Value text(std::string words) { return Value(Kind::Text, 0, std::move(words)); }
  static Value error(const std::string& cause) { return Value(Kind::Error, 0, "#" + cause); }
  static Value from_input(const std::string& input);

  bool is(Kind kind) const { return kind_ == kind; }
  bool is_numeric() const { return is(Kind::Number) || is(Kind::Empty); }
  double amount() const { return amount_; }
  std::string shown() const;

 private:
  Value(Kind kind, double amount, std::string words)
      : kind_(kind), amount_(amount), words_(std::move(words)) {}

  Kind kind_ = Kind::Empty;
  double amount_ = 0;
  std::string words_;
};
