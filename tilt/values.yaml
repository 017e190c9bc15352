image: {repository: localhost/prony, tag: development}
existingSecret: prony-development
containerSecurityContext: {readOnlyRootFilesystem: false}  # live update writes into the containers
tests: {enabled: false}
