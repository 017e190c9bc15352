# helm install alloy grafana/alloy -n monitoring -f THIS-FILE: ships each node's journal and its containers' logs, with
# the labels that prony cluster logs filters on. For VictoriaLogs (-retentionPeriod=7d), use its /insert/loki/api/v1/push.
controller:
  tolerations: [{operator: Exists}]
alloy:
  mounts: {varlog: true}
  configMap:
    content: |
      loki.write "store" {
        endpoint { url = "http://loki.monitoring:3100/loki/api/v1/push" }
        external_labels = { node = sys.env("HOSTNAME") }
      }

      loki.relabel "journal" {
        forward_to = []
        rule {
          target_label = "source"
          replacement  = "journal"
        }
        rule {
          source_labels = ["__journal__transport", "__journal__systemd_unit"]
          regex         = "(kernel);.*|.*;(kubelet)\\.service"
          target_label  = "source"
          replacement   = "$1$2"
        }
        rule {
          source_labels = ["__journal__systemd_unit"]
          regex         = "(containerd|crio|docker)\\.service"
          target_label  = "source"
          replacement   = "runtime"
        }
        rule {
          source_labels = ["__journal_priority"]
          target_label  = "priority"
        }
      }

      loki.source.journal "node" {
        path          = "/var/log/journal"
        labels        = { job = "journal" }
        relabel_rules = loki.relabel.journal.rules
        forward_to    = [loki.write.store.receiver]
      }

      discovery.kubernetes "pods" {
        role = "pod"
        selectors {
          role  = "pod"
          field = "spec.nodeName=" + sys.env("HOSTNAME")
        }
      }

      discovery.relabel "pods" {
        targets = discovery.kubernetes.pods.targets
        rule {
          action      = "labelmap"
          regex       = "__meta_kubernetes_(namespace)|__meta_kubernetes_(pod)_name|__meta_kubernetes_pod_(container)_name"
          replacement = "$1$2$3"
        }
        rule {
          target_label = "source"
          replacement  = "container"
        }
      }

      loki.source.kubernetes "pods" {
        targets    = discovery.relabel.pods.output
        forward_to = [loki.write.store.receiver]
      }
