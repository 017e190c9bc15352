# The profiling Job's runner: Prony's image, with Nsight Compute's command line and a static shell in /opt/ncu.
# That folder is copied into the workload's own container. Choose an NCU_IMAGE whose ncu your nodes' driver supports.
ARG PRONY_IMAGE=localhost/prony:0.1.0
ARG NCU_IMAGE=nvcr.io/nvidia/cuda:12.8.1-devel-ubuntu22.04

FROM $NCU_IMAGE AS nsight
USER 0
# Of over a gigabyte, only this architecture's target and the sections are needed.
RUN cd "$(ls -d /opt/nvidia/nsight-compute/*/ | sort -V | tail -1)" \
    && target=$(ls -d target/linux-desktop-*-"$(uname -m | sed 's/x86_64/x64/; s/aarch64/a64/')" | head -1) \
    && mkdir -p /ncu/target && cp -RL sections /ncu/ && cp -RL "$target" /ncu/target/ \
    && ln -s "$target/ncu" /ncu/ncu && chmod -R a+rX /ncu

FROM $PRONY_IMAGE
USER 0
COPY --from=nsight /ncu /opt/ncu
RUN apt-get update && apt-get install -y --no-install-recommends busybox-static && rm -rf /var/lib/apt/lists/* \
    && cp /bin/busybox /opt/ncu/
USER 65532:65532
