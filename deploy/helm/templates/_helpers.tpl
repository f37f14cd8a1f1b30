{{- define "mooncake.image" -}}
{{ printf "%s:%s" .Values.image.repository (default .Chart.AppVersion .Values.image.tag) | quote }}
{{- end }}

{{- define "mooncake.masters" -}}
{{- range $i := until (int .Values.master.replicas) }}
{{- if $i }},{{ end }}{{ $.Release.Name }}-master-{{ $i }}.{{ $.Release.Name }}-master.{{ $.Release.Namespace }}.svc:50051
{{- end }}
{{- end }}

{{- /* mooncakectl reads these too. */}}
{{- define "mooncake.env" -}}
- {name: MOONCAKE_MASTER, value: {{ include "mooncake.masters" . | quote }} }
- name: MC_AUTH_TOKEN
  valueFrom:
    secretKeyRef: {name: {{ quote .Values.tokenSecret }}, key: token}
{{- end }}
