// A grid of cells that recalculates what a change touches, and its forms as text.
#pragma once

#include <map>
#include <set>

#include "formula.h"

using Table = std::vector<std::vector<std::string>>;

class Sheet {
 public:
  explicit Sheet(const Table& inputs);
  void enter(Address address, const std::string& input);
  Value value(Address address);
  Table shown();

 private:
  struct Cell {
    std::unique_ptr<Formula> formula;
    std::optional<Value> value;
    std::set<Address> readers;
    bool calculating = false;
  };

  void forget(Address address);

  std::map<Address, Cell> cells_;
  Address extent_;
};

Table read_csv(std::string_view text);
std::string write_csv(const Table& table);
std::string aligned(const Table& table);
