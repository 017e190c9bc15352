# By the plural in the API's path. Each pod is named for its state.
nodes:
  - kind: Node
    metadata: {name: gpu-1, uid: n1, labels: {nodepool: big, nvidia.com/gpu.product: NVIDIA-A30}}
    spec: {}
    status:
      capacity: {cpu: "16", memory: 64Gi, pods: "110", nvidia.com/gpu: "2"}
      allocatable: {cpu: 15500m, memory: 60Gi, pods: "110", nvidia.com/gpu: "2"}
      conditions: [{type: Ready, status: "True", reason: KubeletReady}]

resourcequotas:
  - kind: ResourceQuota
    metadata: {name: gpus, namespace: team, uid: q1}
    spec: {hard: {requests.nvidia.com/gpu: "12"}}
    status: {hard: {requests.nvidia.com/gpu: "12"}, used: {requests.nvidia.com/gpu: "3"}}

pods:
  - kind: Pod
    metadata: {name: healthy, namespace: team, uid: p1, creationTimestamp: &created "2025-06-03T08:00:00Z"}
    spec:
      nodeName: gpu-1
      containers: [{name: main, image: "llm:2", resources: {requests: {cpu: "2", nvidia.com/gpu: "1"}, limits: {nvidia.com/gpu: "1"}}}]
    status:
      phase: Running
      conditions: [{type: PodScheduled, status: "True"}, {type: Ready, status: "True"}]
      containerStatuses:
        - {name: main, image: "llm:2", ready: true, started: true, restartCount: 0, state: {running: {startedAt: *created}}}
  - kind: Pod
    metadata: {name: crashing, namespace: team, uid: p2, creationTimestamp: *created}
    spec: &small
      nodeName: gpu-1
      restartPolicy: Always
      containers: [{name: main, image: "llm:2", resources: {limits: {memory: 256Mi}}}]
    status:
      phase: Running
      conditions: &unready [{type: PodScheduled, status: "True"}, {type: Ready, status: "False", reason: ContainersNotReady}]
      containerStatuses:
        - name: main
          ready: false
          restartCount: 6
          state: &backing_off {waiting: {reason: CrashLoopBackOff, message: back-off 5m0s restarting failed container=main}}
          lastState: {terminated: {exitCode: 2, reason: Error, startedAt: *created, finishedAt: &ended "2025-06-03T08:09:00Z"}}
  - kind: Pod
    metadata: {name: out-of-memory, namespace: team, uid: p3, creationTimestamp: *created}
    spec: *small
    status:
      phase: Running
      conditions: *unready
      containerStatuses:
        - name: main
          ready: false
          restartCount: 3
          state: *backing_off
          lastState: {terminated: {exitCode: 137, reason: OOMKilled, startedAt: *created, finishedAt: *ended}}
  - kind: Pod
    metadata: {name: wrong-command, namespace: team, uid: p4, creationTimestamp: *created}
    spec: *small
    status:
      phase: Running
      conditions: *unready
      containerStatuses:
        - name: main
          ready: false
          restartCount: 1
          state: {waiting: {reason: RunContainerError, message: &not_found 'failed to create containerd task: OCI runtime create failed: exec: "serv": executable file not found in $PATH'}}
          lastState: {terminated: {exitCode: 128, reason: StartError, message: *not_found, startedAt: "1970-01-01T00:00:00Z", finishedAt: *ended}}
  - kind: Pod
    metadata: {name: no-registry, namespace: team, uid: p5, creationTimestamp: *created}
    spec: {nodeName: gpu-1, containers: [{name: main, image: "registry.example/llm:3"}]}
    status:
      phase: Pending
      conditions: *unready
      containerStatuses:
        - name: main
          ready: false
          restartCount: 0
          state: {waiting: {reason: ImagePullBackOff, message: 'Back-off pulling image "registry.example/llm:3"'}}
  - kind: Pod
    metadata: {name: no-config, namespace: team, uid: p6, creationTimestamp: *created}
    spec: *small
    status:
      phase: Pending
      conditions: *unready
      containerStatuses:
        - name: main
          ready: false
          restartCount: 0
          state: {waiting: {reason: CreateContainerConfigError, message: configmap "tuning" not found}}
  - kind: Pod
    metadata: {name: too-many-gpus, namespace: team, uid: p7, creationTimestamp: *created}
    spec:
      containers: [{name: main, image: "llm:2", resources: {requests: {nvidia.com/gpu: "2"}, limits: {nvidia.com/gpu: "2"}}}]
    status:
      phase: Pending
      conditions:
        - type: PodScheduled
          status: "False"
          reason: Unschedulable
          message: "0/1 nodes are available: 1 Insufficient nvidia.com/gpu. preemption: 0/1 nodes are available: 1 No preemption victims found for incoming pod."
  - kind: Pod
    metadata: {name: wrong-pool, namespace: team, uid: p8, creationTimestamp: *created}
    spec: {nodeSelector: {nodepool: huge}, containers: [{name: main, image: "llm:2"}]}
    status:
      phase: Pending
      conditions:
        - type: PodScheduled
          status: "False"
          reason: Unschedulable
          message: "0/1 nodes are available: 1 node(s) didn't match Pod's node affinity/selector."

replicasets:
  - kind: ReplicaSet
    metadata:
      name: console-aaa
      namespace: team
      uid: r1
      creationTimestamp: "2025-05-01T10:00:00Z"
      ownerReferences: &console [{apiVersion: apps/v1, kind: Deployment, name: console, uid: d1, controller: true}]
    spec: {replicas: 0, template: {spec: {containers: [{name: main, image: "console:1.4"}]}}}
  - kind: ReplicaSet
    metadata: {name: console-bbb, namespace: team, uid: r2, creationTimestamp: "2025-06-01T10:00:00Z", ownerReferences: *console}
    spec: {replicas: 0, template: {spec: {containers: [{name: main, image: "console:1.5"}]}}}

events:
  - kind: Event
    metadata: {name: no-registry.1, namespace: team, uid: e1, creationTimestamp: *created}
    involvedObject: {kind: Pod, name: no-registry, namespace: team, uid: p5, fieldPath: "spec.containers{main}"}
    type: Warning
    reason: Failed
    count: 4
    firstTimestamp: *created
    lastTimestamp: *ended
    message: 'Failed to pull image "registry.example/llm:3": failed to do request: dial tcp: lookup registry.example: no such host'
