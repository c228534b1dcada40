// Reads a JPEG file as symnet_fast's Python does, with libjpeg-turbo, libexif and Little CMS.
#pragma once

#include <libexif/exif-data.h>
#include <turbojpeg.h>

#include <algorithm>
#include <bitset>
#include <cstdint>
#include <filesystem>
#include <fstream>
#include <iostream>
#include <map>
#include <memory>
#include <stdexcept>
#include <string>
#include <string_view>
#include <vector>

#include "colour.h"

struct Photo {
  int width = 0, height = 0;
  std::vector<uint8_t> rgb;
};

struct Exif {
  int orientation = 1;        // from 1 to 8, as cameras record it. Any other number means upright
  bool is_adobe_rgb = false;  // which cameras mark here, with no profile
};

inline Exif exif_of(const std::vector<uint8_t>& file) {
  const std::unique_ptr<ExifData, decltype(&exif_data_unref)> data(exif_data_new_from_data(file.data(), file.size()),
                                                                   exif_data_unref);
  Exif exif;
  if (!data) return exif;
  const ExifEntry* turn = exif_content_get_entry(data->ifd[EXIF_IFD_0], EXIF_TAG_ORIENTATION);
  if (turn && turn->format == EXIF_FORMAT_SHORT && turn->size >= 2) {
    exif.orientation = exif_get_short(turn->data, exif_data_get_byte_order(data.get()));
  }
  const ExifEntry* rules =
      exif_content_get_entry(data->ifd[EXIF_IFD_INTEROPERABILITY], EXIF_TAG_INTEROPERABILITY_INDEX);
  exif.is_adobe_rgb = rules && rules->size >= 3 && std::equal(rules->data, rules->data + 3, "R03");
  return exif;
}

constexpr uint8_t kProgressiveFrame = 0xC2, kEndOfImage = 0xD9, kStartOfScan = 0xDA, kApp2 = 0xE2;

struct Segment {
  uint8_t marker;
  std::string_view body;
};

// The whole segments, up to and including the end marker if there is one.
inline std::vector<Segment> segments_of(const std::vector<uint8_t>& file) {
  std::vector<Segment> segments;
  for (size_t at = 2; at + 2 <= file.size();) {
    const uint8_t marker = file[at + 1];
    if (file[at] != 0xFF || marker == 0xFF || marker == 0 || (marker & 0xF8) == 0xD0) {  // padding, or a scan's data
      ++at;
      continue;
    }
    if (marker == kEndOfImage) segments.push_back({marker, {}});
    if (marker == kEndOfImage || at + 4 > file.size()) break;
    const size_t length = file[at + 2] << 8 | file[at + 3];
    if (length < 2 || at + 2 + length > file.size()) break;
    segments.push_back({marker, {reinterpret_cast<const char*>(file.data()) + at + 4, length - 2}});
    at += 2 + length;
  }
  return segments;
}

// The ICC profile, which may be spread over several numbered segments. It is empty if there is none.
inline std::string profile_of(const std::vector<Segment>& segments) {
  constexpr std::string_view kLabel("ICC_PROFILE\0", 12);  // the part's number and the count of parts follow
  std::map<uint8_t, std::string_view> parts;
  for (const auto& [marker, body] : segments) {
    if (marker == kStartOfScan) break;
    if (marker == kApp2 && body.starts_with(kLabel) && body.size() > kLabel.size() + 2) {
      parts[body[kLabel.size()]] = body.substr(kLabel.size() + 2);
    }
  }
  std::string profile;
  for (const auto& [number, part] : parts) profile += part;
  return profile;
}

// Whether the scans bring the last bit of each coefficient of each component.
inline bool has_every_scan(const std::vector<Segment>& segments) {
  std::map<char, std::bitset<64>> brought;  // by component
  bool is_progressive = false;
  for (const auto& [marker, body] : segments) {
    if (marker >= 0xC0 && marker <= kProgressiveFrame) {
      is_progressive = marker == kProgressiveFrame;
      for (size_t at = 6; at < body.size(); at += 3) brought[body[at]].reset();
    } else if (marker == kStartOfScan && body.size() > 3 && !(is_progressive && body.back() & 0x0F)) {
      const size_t end = body.size() - 3;
      const int first = is_progressive ? uint8_t(body[end]) : 0, last = is_progressive ? uint8_t(body[end + 1]) : 63;
      for (size_t at = 1; at < end; at += 2) {
        for (int coefficient = first; coefficient <= std::min(last, 63); ++coefficient)
          brought[body[at]].set(coefficient);
      }
    }
  }
  return !brought.empty() && std::ranges::all_of(brought, [](const auto& component) { return component.second.all(); });
}

inline Photo upright(Photo stored, int orientation) {
  if (orientation < 2 || orientation > 8) return stored;
  const bool transposed = orientation >= 5;
  const bool from_right = orientation == 2 || orientation == 3 || orientation == 7 || orientation == 8;
  const bool from_bottom = orientation == 3 || orientation == 4 || orientation == 6 || orientation == 7;
  Photo photo{transposed ? stored.height : stored.width, transposed ? stored.width : stored.height, stored.rgb};
  for (size_t pixel = 0; pixel < photo.rgb.size() / 3; ++pixel) {
    size_t x = pixel % photo.width, y = pixel / photo.width;
    if (transposed) std::swap(x, y);
    if (from_right) x = stored.width - 1 - x;
    if (from_bottom) y = stored.height - 1 - y;
    std::copy_n(&stored.rgb[3 * (y * stored.width + x)], 3, &photo.rgb[3 * pixel]);
  }
  return photo;
}

// A large photo is decoded at a half, a quarter or an eighth of its size, as long as no side falls below `least_side`.
inline Photo read_jpeg(const std::filesystem::path& path, int least_side) {
  std::vector<uint8_t> file(std::filesystem::file_size(path));
  if (!std::ifstream(path, std::ios::binary).read(reinterpret_cast<char*>(file.data()), file.size())) {
    throw std::runtime_error("it cannot be read");
  }
  const std::vector<Segment> segments = segments_of(file);
  std::string profile = profile_of(segments);
  // Some phones leave the end marker out. Once it is supplied, the decoder warns if the last scan is cut short.
  const bool supplies_end = has_every_scan(segments) && segments.back().marker != kEndOfImage;
  if (supplies_end) file.insert(file.end(), {0xFF, kEndOfImage});  // the segments' bodies are invalid from here
  const std::unique_ptr<void, decltype(&tjDestroy)> decoder(tjInitDecompress(), tjDestroy);
  const auto check = [&](int status) {  // a mere warning leaves the picture whole, unless the file is cut short
    const std::string_view message = status ? tjGetErrorStr2(decoder.get()) : "";
    const bool is_cut_short = supplies_end || message == "Premature end of JPEG file";
    if (status && (tjGetErrorCode(decoder.get()) == TJERR_FATAL || is_cut_short)) {
      throw std::runtime_error(std::string(message));
    }
  };
  int width = 0, height = 0, subsampling = 0, colours = 0, shrink = 8;
  check(tjDecompressHeader3(decoder.get(), file.data(), file.size(), &width, &height, &subsampling, &colours));
  if (width < 1 || int64_t{width} * height > 80'000'000) throw std::runtime_error("it is empty or over 80 megapixels");
  while (shrink > 1 && std::min(width, height) / shrink < least_side) shrink /= 2;

  Photo photo{(width + shrink - 1) / shrink, (height + shrink - 1) / shrink, {}};
  const bool is_cmyk = colours == TJCS_CMYK || colours == TJCS_YCCK;
  const Exif exif = exif_of(file);
  if (profile.empty() && exif.is_adobe_rgb && !is_cmyk) profile = adobe_rgb_profile();
  const ToSrgb* to_srgb = nullptr;
  try {
    to_srgb = conversion_for(profile, is_cmyk ? 4 : colours == TJCS_GRAY ? 1 : 3);
  } catch (const std::invalid_argument& error) {
    std::cerr << path.string() + " is read without its colour profile, because that " + error.what() + '\n';
  }
  const size_t pixels = size_t(photo.width) * photo.height, channels = to_srgb ? to_srgb->channels() : is_cmyk ? 4 : 3;
  const int format = channels == 1 ? TJPF_GRAY : channels == 3 ? TJPF_RGB : TJPF_CMYK;
  photo.rgb.resize(pixels * channels);
  check(tjDecompress2(decoder.get(), file.data(), file.size(), photo.rgb.data(), photo.width, 0, photo.height, format,
                      TJFLAG_ACCURATEDCT));
  if (to_srgb) {
    photo.rgb = (*to_srgb)(photo.rgb);
  } else if (is_cmyk) {  // its inks are stored inverted, so they multiply
    for (size_t i = 0; i < 3 * pixels; ++i) {
      photo.rgb[i] = (photo.rgb[i / 3 * 4 + i % 3] * photo.rgb[i / 3 * 4 + 3] + 127) / 255;
    }
    photo.rgb.resize(3 * pixels);
  }
  return upright(std::move(photo), exif.orientation);
}
