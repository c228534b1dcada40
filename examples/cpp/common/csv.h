// Writes users' names and paths as CSV cells that stay text.
#pragma once

#include <iomanip>
#include <regex>
#include <sstream>
#include <string>
#include <string_view>

// A leading apostrophe keeps a spreadsheet from running it as a formula, whose sign may follow spaces or be a wide one.
inline std::string csv_cell(std::string_view text) {
  static const std::regex formula(
      "^([\x01-\x20\x7f]|\u00a0|\u200b|\u3000|\ufeff)*([-=+@]|\uff0b|\uff0d|\uff1d|\uff20)");
  const bool is_formula = std::regex_search(text.begin(), text.end(), formula, std::regex_constants::match_continuous);
  std::ostringstream cell;
  cell << std::quoted((is_formula ? "'" : "") + std::string(text), '"', '"');
  return cell.str();
}
