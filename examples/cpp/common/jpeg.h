// Reads a JPEG file as symnet_fast's Python does, with libjpeg-turbo, libexif and Little CMS.
#pragma once

#include <algorithm>
#include <csetjmp>
#include <cstdint>
#include <cstdio>
#include <filesystem>
#include <fstream>
#include <iostream>
#include <stdexcept>
#include <string>
#include <vector>

// These need <cstdio>, and the first before the second.
// clang-format off
#include <jpeglib.h>
#include <jerror.h>
// clang-format on

#include "colour.h"
#include "segments.h"

struct Photo {
  int width = 0, height = 0;
  std::vector<uint8_t> rgb;
};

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

// libjpeg's own interface, because TurboJPEG's reports only a file's first warning, and refuses unusual subsampling.
class Decoder : public jpeg_decompress_struct {
 public:
  bool has_lacked_data = false;  // and filled in for it

  Decoder() : jpeg_decompress_struct() {
    err = jpeg_std_error(&errors_);
    errors_.error_exit = [](j_common_ptr self) { std::longjmp(of(self).failure_, 1); };
    errors_.emit_message = [](j_common_ptr self, int) {
      const int code = self->err->msg_code;
      of(self).has_lacked_data |= code == JWRN_HIT_MARKER || code == JWRN_MUST_RESYNC || code == JWRN_JPEG_EOF;
    };
    client_data = this;
    run([&] { jpeg_create_decompress(this); });
  }
  Decoder(const Decoder&) = delete;
  ~Decoder() { jpeg_destroy_decompress(this); }

  // An error jumps out of `calls`, so that must hold nothing with a destructor.
  template <typename Calls>
  void run(const Calls& calls) {
    if (setjmp(failure_) == 0) return calls();
    char message[JMSG_LENGTH_MAX];
    errors_.format_message(reinterpret_cast<j_common_ptr>(static_cast<j_decompress_ptr>(this)), message);
    throw std::runtime_error(message);
  }

 private:
  static Decoder& of(j_common_ptr self) { return *static_cast<Decoder*>(self->client_data); }

  jpeg_error_mgr errors_;
  std::jmp_buf failure_;
};

// A large photo is decoded at a half, a quarter or an eighth of its size, as long as no side falls below `least_side`.
inline Photo read_jpeg(const std::filesystem::path& path, unsigned least_side) {
  std::vector<uint8_t> file(std::filesystem::file_size(path));
  if (!std::ifstream(path, std::ios::binary).read(reinterpret_cast<char*>(file.data()), file.size())) {
    throw std::runtime_error("it cannot be read");
  }
  const std::vector<Segment> segments = segments_of(file);
  std::string profile = profile_of(segments);
  const Exif exif = exif_of(segments);
  // Some phones leave the end marker out. Once it is supplied, the decoder tells whether the last scan is cut short.
  const bool lacks_end = segments.empty() || segments.back().marker != kEndOfImage;
  const bool lacks_scans = lacks_end && !has_every_scan(segments);
  if (lacks_end) file.insert(file.end(), {0xFF, kEndOfImage});  // the segments' bodies are invalid from here

  Decoder decoder;
  decoder.run([&] {
    jpeg_mem_src(&decoder, file.data(), file.size());
    jpeg_read_header(&decoder, TRUE);
    const unsigned side = std::min(decoder.image_width, decoder.image_height);
    decoder.scale_num = 1;
    for (decoder.scale_denom = 8; decoder.scale_denom > 1 && side / decoder.scale_denom < least_side;) {
      decoder.scale_denom /= 2;
    }
    jpeg_calc_output_dimensions(&decoder);
  });
  Photo photo{static_cast<int>(decoder.output_width), static_cast<int>(decoder.output_height), {}};
  const size_t pixels = size_t(photo.width) * photo.height;
  if (pixels > 80'000'000 || size_t(decoder.image_width) * decoder.image_height > 178'000'000) {
    throw std::runtime_error("it has too many pixels");
  }

  const bool is_cmyk = decoder.num_components == 4;
  if (profile.empty() && exif.is_adobe_rgb && !is_cmyk) profile = adobe_rgb_profile();
  const ToSrgb* to_srgb = nullptr;
  try {
    to_srgb = conversion_for(profile, decoder.num_components);
  } catch (const std::invalid_argument& error) {
    std::cerr << path.string() + " is read without its colour profile, because that " + error.what() + '\n';
  }
  const size_t channels = to_srgb ? to_srgb->channels() : is_cmyk ? 4 : 3;
  decoder.out_color_space = channels == 1 ? JCS_GRAYSCALE : channels == 3 ? JCS_RGB : JCS_CMYK;
  photo.rgb.resize(pixels * channels);
  decoder.run([&] {
    for (jpeg_start_decompress(&decoder); decoder.output_scanline < decoder.output_height;) {
      JSAMPROW row = &photo.rgb[size_t(decoder.output_scanline) * photo.width * channels];
      jpeg_read_scanlines(&decoder, &row, 1);
    }
  });
  if (lacks_scans || (lacks_end && decoder.has_lacked_data)) throw std::runtime_error("it is cut short");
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
