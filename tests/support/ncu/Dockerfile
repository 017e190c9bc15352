# The stand-in, where NVIDIA's images keep the real one: an NCU_IMAGE for deploy/profiler/Dockerfile.
ARG BASE_IMAGE=python:3.11-slim-bookworm
FROM $BASE_IMAGE
COPY ncu /opt/nvidia/nsight-compute/0/target/linux-desktop-any-x64/
COPY ncu /opt/nvidia/nsight-compute/0/target/linux-desktop-any-a64/
RUN mkdir /opt/nvidia/nsight-compute/0/sections
