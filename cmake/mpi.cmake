# The module that `propane train` loads under mpirun. Nothing links to it, or else to MPI.
option(PROPANE_MPI "Build the module for training under mpirun, if MPI is installed" ON)
if(PROPANE_MPI AND TARGET propane AND NOT CMAKE_CROSSCOMPILING)
  set(MPI_CXX_SKIP_MPICXX ON)
  find_package(MPI QUIET COMPONENTS CXX)
  if(MPI_CXX_FOUND)
    add_library(propane_mpi MODULE src/train/distributed/mpi/module.cpp)
    target_include_directories(propane_mpi PRIVATE src)
    target_link_libraries(propane_mpi PRIVATE MPI::MPI_CXX)
    set_target_properties(propane_mpi PROPERTIES PREFIX "" OUTPUT_NAME propane-mpi SUFFIX .so
      LIBRARY_OUTPUT_DIRECTORY ${CMAKE_RUNTIME_OUTPUT_DIRECTORY} INSTALL_RPATH_USE_LINK_PATH ON)
    add_dependencies(propane propane_mpi)
    # src/train/distributed/launcher.cpp looks here, from the program's folder.
    install(TARGETS propane_mpi LIBRARY DESTINATION lib/propane COMPONENT mpi)
    # The Debian package leaves it out, and so does not depend on MPI.
    set(CPACK_INSTALL_CMAKE_PROJECTS "${PROJECT_BINARY_DIR};${PROJECT_NAME};Unspecified;/")
  else()
    message(STATUS "MPI is not installed: this propane will train as one process only")
  endif()
endif()
