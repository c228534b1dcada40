# Defines the target `photos`: the headers here, with libjpeg-turbo, libexif, Little CMS and threads.
if(NOT CMAKE_BUILD_TYPE)
  set(CMAKE_BUILD_TYPE Release)
endif()
find_package(Threads REQUIRED)
find_path(JPEG_HEADERS jpeglib.h REQUIRED)
find_path(EXIF_HEADERS libexif/exif-data.h REQUIRED)
find_path(LCMS_HEADERS lcms2.h REQUIRED)
find_library(JPEG_LIBRARY jpeg REQUIRED)
find_library(EXIF_LIBRARY exif REQUIRED)
find_library(LCMS_LIBRARY lcms2 REQUIRED)

add_library(photos INTERFACE)
target_compile_features(photos INTERFACE cxx_std_20)
target_include_directories(photos INTERFACE ${CMAKE_CURRENT_LIST_DIR} ${JPEG_HEADERS} ${EXIF_HEADERS} ${LCMS_HEADERS})
target_link_libraries(photos INTERFACE ${JPEG_LIBRARY} ${EXIF_LIBRARY} ${LCMS_LIBRARY} Threads::Threads)

# `cmake --install build --prefix FOLDER` then gathers the program and its libraries, but for the C library's.
function(ship program)
  set_target_properties(${program} PROPERTIES INSTALL_RPATH $ORIGIN)
  target_link_options(${program} PRIVATE LINKER:--disable-new-dtags)  # so that the libraries look there too
  install(TARGETS ${program} DESTINATION . RUNTIME_DEPENDENCY_SET libraries)
  install(RUNTIME_DEPENDENCY_SET libraries DESTINATION . PRE_EXCLUDE_REGEXES "^ld-" "^lib(c|m|dl|rt|pthread)\\.so")
  # conda-forge's libstdc++ is nine tenths debugging symbols.
  install(CODE "file(GLOB runtime \"\${CMAKE_INSTALL_PREFIX}/libstdc++.so.*\")
                execute_process(COMMAND \"${CMAKE_STRIP}\" --strip-debug \${runtime})")
endfunction()
